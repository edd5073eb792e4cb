"""An ordinary Trainer. Nothing here knows of the search.

It fine-tunes MiniLM, of 23 million parameters, to tell which package a docstring is from. The texts
are read from your own Python's standard library, so only the model is downloaded: 90 MB.
"""

import ast
import random
import sysconfig
from pathlib import Path

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ["asyncio", "email", "logging", "unittest"]


def first_lines(package):
    for path in sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                yield ast.get_docstring(node).splitlines()[0]


tokenizer = AutoTokenizer.from_pretrained(MODEL)
label_of = {line: label for label, name in enumerate(PACKAGES) for line in first_lines(name)}
examples = [
    {**tokenizer(line, truncation=True, max_length=16), "label": label}
    for line, label in label_of.items()
]
random.Random(0).shuffle(examples)


def model():
    return AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(PACKAGES))


def accuracy(evaluation):
    return {"accuracy": (evaluation.predictions.argmax(1) == evaluation.label_ids).mean()}


def trainer(**settings):
    return Trainer(
        model_init=model,
        args=TrainingArguments(max_steps=40, per_device_train_batch_size=16, **settings),
        train_dataset=examples[150:],
        eval_dataset=examples[:150],
        processing_class=tokenizer,
        compute_metrics=accuracy,
    )
