from collections import deque

import pandas as pd


def make_auditor(limit=None):
    trail = deque(maxlen=limit)

    def audit(frame):
        trail.extend(frame.to_dict("records"))

    def recent_accuracy(count=2000):
        rows = pd.DataFrame([trail[-i] for i in range(1, min(count, len(trail)) + 1)])
        return (rows["field"] == rows["guess"]).mean()

    return audit, recent_accuracy
