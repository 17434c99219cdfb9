"""Find and end processes that nobody needs. The name `labkit.leftovers` belongs to the public function."""
