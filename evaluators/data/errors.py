"""Data that other settings would read."""

import json

from evaluators.errors import InputError


class OtherKind(InputError):
    """A program that makes up the config may try again with `settings`."""

    def __init__(self, problem: str, if_so: str = "", **settings: str) -> None:
        keys = " and ".join(
            f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in settings.items()
        )
        super().__init__(f"{problem}. {if_so}, set {keys} under [evaluator]." if keys else problem)
        self.settings = settings
