"""Modules beside the script win over others of the same name, and only the job imports them."""

import importlib
import os

from scaffold import job, work


def main():
    files = sorted(os.listdir(os.path.dirname(__file__)))
    names = [file[:-3] for file in files if file.endswith(".py")]
    kept = []
    for step in range(140):
        if step == 70:
            print([getattr(importlib.import_module(name), "OWNER", name) for name in names])
        kept.append(work())


if __name__ == "__main__":
    with job():
        main()
