import json
import shlex

import pytest

from evaluators.errors import InputError
from evaluators.redaction import Redactor, masked, redacted, restored, secrets_in

KEY = "f00d-4c1e9b77a2d0e5"


@pytest.mark.parametrize(
    "words",
    [
        "env WANDB_API_KEY=% train",
        "env HF_TOKEN=% COMET_KEY=% PGPASSWORD=% AWS_SECRET_ACCESS_KEY=% train",
        "train --api-key % --token % --password=% --apiKey % -pw % --key %",
        "train logger.api_key=% +db.password=%",
        "train --db postgresql://me:%@host/db --hook https://host/x?a=1&token=%&b=2",
        "train --header 'Authorization: Bearer %' -u me:%",
        """train '{"api_key": "%", "lr": {lr}}'""",
        """sh -c 'MY_TOKEN=% train --secret "%" --lr {lr}'""",
        "docker run -e NEPTUNE_API_TOKEN=% --env=API_KEY=% image",
    ],
)
def test_a_secret_is_masked_in_each_usual_form(words):
    command = shlex.split(words.replace("%", KEY))
    expected = shlex.split(words.replace("%", "<secret>"))
    assert masked(command) == masked(expected) == expected
    assert secrets_in(command) == {KEY}
    for text in (shlex.join(command), repr(command)):
        assert KEY not in redacted(text)


def test_a_password_may_be_short_or_hold_anything():
    command = ["train", "--password", "1234", "DB_PASSWORD=a b;c", "hf_" + "aB3" * 12]
    assert masked(command) == [
        "train",
        "--password",
        "<secret>",
        "DB_PASSWORD=<secret>",
        "<secret>",
    ]


def test_ordinary_settings_stay(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    command = shlex.split(
        "env TOKENIZERS_PARALLELISM=false train --max-tokens 512 --tokenizer bert-base-uncased "
        "--eos-token '</s>' --pad_token [PAD] --sort-key validation_accuracy --key val/top1 "
        "--token {token} --api-key $KEY --use_auth_token true --secret --fast --user 1000:1000 "
        "--credentials keys/gcp.json --token-file /run/token http://host:8080/a@b --db postgres"
    )
    assert masked(command) == command


def test_a_stored_command_gets_its_secrets_back(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", KEY)
    command = ["train", KEY, "--password", "hunter22"]
    stored = masked(command, with_sources=True)
    assert stored == ["train", "<secret:SERVICE_TOKEN>", "--password", "<secret>"]
    assert restored(stored[:2], None) == command[:2]
    (file := tmp_path / "search.toml").write_text(f"[evaluator]\ncommand = {json.dumps(command)}")
    assert restored(stored, file) == command
    with pytest.raises(InputError, match="does not store"):
        restored([*stored, "--other"], file)


def test_a_stream_hides_a_secret_wherever_it_is_split():
    output = f"key {KEY} and {KEY}, f0".encode()
    for split in range(len(output)):
        stream = Redactor([KEY])
        shown = stream.of(output[:split]) + stream.of(output[split:]) + stream.rest()
        assert shown == b"key <secret> and <secret>, f0"
