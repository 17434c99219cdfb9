"""Wire a recording to the diagnosis and to its files."""

from labkit.diagnosis.ranks import judge
from labkit.diagnosis.standstills import hang_to_stop
from labkit.model import kept_runs
from labkit.recording.autosave import Autosave
from labkit.recording.session import Session, Target
from labkit.recording.settings import Settings


def new_session(target: Target, settings: Settings) -> Session:
    return Session(target, settings, judge, hang_to_stop)


def state_folder_autosave(session: Session) -> Autosave:
    """Keeps the run in the user's state folder."""
    return Autosave(session, kept_runs.new_path(), kept_runs.keep)
