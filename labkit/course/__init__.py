"""What the lessons import: generated data, diagrams and small measurements."""
