"""`trial.study` is Optuna's own class, over a storage that asks the search. This imports Optuna."""

import copy
import json
import time
from collections.abc import Container
from datetime import datetime
from typing import Any, NoReturn

from optuna import Study
from optuna.pruners import NopPruner
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from evaluators.errors import ContractError
from evaluators.integrations.optuna.distributions import Categories
from evaluators.integrations.optuna.live import LiveTrial
from evaluators.integrations.optuna.records import KnownTrial
from evaluators.job import STUDY_NAME, STUDY_SYSTEM_ATTR, STUDY_USER_ATTR, as_note, send_notes

_POLL_SECONDS = 0.2


class LiveStudy(Study):
    def __init__(self, live: LiveTrial) -> None:
        storage = SearchStorage(live)
        super().__init__(storage.get_study_name_from_id(0), storage)
        self._live = live

    def stop(self) -> None:
        self._live.stop = "The objective called study.stop()."

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a study in memory, which loads wherever Optuna is installed."""
        ours, storage = self._storage, InMemoryStorage()
        id_ = storage.create_new_study(self.directions, self.study_name)
        for key, value in ours.get_study_user_attrs(id_).items():
            storage.set_study_user_attr(id_, key, value)
        for key, value in ours.get_study_system_attrs(id_).items():
            storage.set_study_system_attr(id_, key, value)
        for trial in self.get_trials(deepcopy=False):
            storage.create_new_trial(id_, trial)
        return Study, (self.study_name, storage, None, NopPruner())


class SearchStorage(BaseStorage):
    """Every read asks the search, so it shows what other workers have done meanwhile."""

    def __init__(self, live: LiveTrial) -> None:
        self._live, self._known = live, live.known

    def get_study_id_from_name(self, study_name: str) -> int:
        return 0

    def get_study_name_from_id(self, study_id: int) -> str:
        if STUDY_NAME not in self._known.study_notes:
            self._live.ask()
        return str(json.loads(self._known.study_notes.get(STUDY_NAME, '"no-name"')))

    def get_study_directions(self, study_id: int) -> list[StudyDirection]:
        return [StudyDirection[direction.upper()] for direction in self._live.context.directions]

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        return self._study_attrs(STUDY_USER_ATTR)

    def get_study_system_attrs(self, study_id: int) -> dict[str, Any]:
        return self._study_attrs(STUDY_SYSTEM_ATTR)

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        self._set_study_attr(STUDY_USER_ATTR, key, value)

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        self._set_study_attr(STUDY_SYSTEM_ATTR, key, value)

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        with self._live.lock:
            self._live.ask()
            numbers = sorted({*self._known.by_number, self._live.number})
            trials = [self._frozen(number) for number in numbers]
        chosen = [trial for trial in trials if states is None or trial.state in states]
        return copy.deepcopy(chosen) if deepcopy else chosen

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        """Wait for a first result, as an objective may count on its forerunners having ended."""
        while self._may_have_a_first_result_soon():
            time.sleep(_POLL_SECONDS)
        return super().get_best_trial(study_id)

    def _may_have_a_first_result_soon(self) -> bool:
        live = self._live
        with live.lock:
            if any(trial.state == "COMPLETE" for trial in self._known.by_number.values()):
                return False
            live.ask()
            trials = list(self._known.by_number.values())
        is_awaited = any(t.state == "RUNNING" and t.number < live.number for t in trials)
        has_none = all(trial.state != "COMPLETE" for trial in trials)
        return is_awaited and has_none and live.own.state == "RUNNING"

    def get_trial(self, trial_id: int) -> FrozenTrial:
        with self._live.lock:
            if trial_id != self._live.number:
                self._live.ask()
            return self._frozen(trial_id)

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._own(trial_id).set_user_attr(key, value)

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._own(trial_id).set_system_attr(key, value)

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        self._own(trial_id).report(step, intermediate_value)

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        """Only `enqueue_trial` is served."""
        given = template_trial
        if given is None or given.state != TrialState.WAITING or given.user_attrs:
            self._refuse()
        choices = self._known.choices
        config = {
            name: choices[name].label_of(value) if name in choices else value
            for name, value in given.system_attrs.get("fixed_params", given.params).items()
        }
        self._live.ask(enqueue=json.loads(as_note("enqueue_trial's params", config)))
        return max(self._known.by_number, default=0)

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise ContractError(
            "under from_optuna the search alone runs and ends trials. An objective may read its "
            "study, set attributes, stop it, and call enqueue_trial(params)."
        )

    create_new_study = delete_study = get_all_studies = _refuse
    set_trial_param = set_trial_state_values = _refuse

    def _own(self, trial_id: int) -> LiveTrial:
        if trial_id != self._live.number:
            self._refuse()
        return self._live

    def _study_attrs(self, prefix: str) -> dict[str, Any]:
        self._live.ask()
        notes = self._known.study_notes.items()
        return {n.removeprefix(prefix): json.loads(v) for n, v in notes if n.startswith(prefix)}

    def _set_study_attr(self, prefix: str, key: str, value: Any) -> None:
        note = {f"{prefix}{key}": self._live.as_json(key, value)}
        self._known.study_notes |= note
        send_notes(self._live.job, note)

    def _frozen(self, number: int) -> FrozenTrial:
        if number == self._live.number:
            return self._freeze(self._live.own)
        trial = self._known.by_number[number]
        trial.frozen = trial.frozen or self._freeze(trial)
        frozen: FrozenTrial = trial.frozen
        return frozen

    def _freeze(self, trial: KnownTrial) -> FrozenTrial:
        record, params, distributions = trial.record, {}, {}
        for name, asked, value in record.path:
            if isinstance(asked, Categories) and (met := self._known.choices.get(name)):
                asked = Categories([met.choice_for(label) for label in asked.gene["choices"]])
                value = met.choice_for(value)
            params[name], distributions[name] = value, asked.for_optuna()
        state = TrialState[trial.state]
        # A trial that was killed could not note its end.
        end = (record.end or record.start) if state.is_finished() else None
        return FrozenTrial(
            number=trial.number,
            trial_id=trial.number,
            state=state,
            value=None,
            values=trial.values,
            datetime_start=datetime.fromisoformat(record.start) if record.start else None,
            datetime_complete=datetime.fromisoformat(end) if end else None,
            params=params,
            distributions=distributions,
            user_attrs=dict(trial.user_attrs),
            system_attrs=dict(record.system),
            intermediate_values=dict(record.steps),
        )
