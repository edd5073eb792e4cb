from objective import objective

import evaluators
import evo

run = evo.search(None, evaluators.from_optuna(objective), direction="maximize", budget=12)
print(run.best.config)
