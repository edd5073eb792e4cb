"""These names have moved to `evaluators.job`."""

from evaluators.job import ARTIFACT as ARTIFACT
from evaluators.job import HIDDEN as HIDDEN
from evaluators.job import RECORD as RECORD
from evaluators.job import STUDY_NAME as STUDY_NAME
from evaluators.job import STUDY_SYSTEM_ATTR as STUDY_SYSTEM_ATTR
from evaluators.job import STUDY_USER_ATTR as STUDY_USER_ATTR
from evaluators.job import Cursor as Cursor
from evaluators.job import SharedTrial as SharedTrial
from evaluators.job import StudyNews as StudyNews
from evaluators.job import StudyQuery as StudyQuery
from evaluators.job import TrialState as TrialState
