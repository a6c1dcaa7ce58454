"""Every block of code in the manual is run, compared with what was printed, or named below."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from itertools import groupby

import pytest
import typer

from tests.support.manual import PAGES, ROOT
from tests.support.reader import Reader, is_server, shows_json, shows_text
from widerank.cli import app
from widerank_export.schema.config import load_config
from widerank_export.training.settings import parse_settings

# Commands that start so are not run, and are checked as far as they can be without that.
NOT_RUN = {
    "curl -O https://": "a download; made-up files in the same format stand in for it",
    "unzip ": "unpacks that download",
    "pip ": "would change this environment",
    "make ": "installs, and runs these tests",
    "docker ": "needs a daemon; tests/deploy checks the files",
    "export WIDERANK_API_KEY=": "only for Compose",
    "grpcurl ": "a Go program that the tests do not install",
    "kubectl ": "needs a cluster; tests/deploy checks the files",
    "widerank serve models --provider cuda": "needs a GPU",
    "widerank import ": "needs a model from elsewhere; tests/importing runs it",
    "torchrun ": "tests/training runs it, on a port of its own",
    "locust ": "a minute of load; tests/loadtest runs a shorter one",
    "python -m loadtest.": "minutes of load, with a verdict that depends on the machine",
}
# tests/buckets and tests/serving/test_wait.py run such commands, against servers of their own.
NEEDS_OTHER_HOSTS = re.compile(r"(s3|gs|az)://|--wait ")
NOT_COMMANDS = {
    "mermaid": "a diagram",
    "nginx": "a fragment that names other hosts",
    "redis": "tests/store runs it",
}
OUTPUTS = {"json": shows_json, "text": shows_text}


def is_run(command):
    return not (command.startswith(tuple(NOT_RUN)) or NEEDS_OTHER_HOSTS.search(command))


def commands_of(page):
    return [each for block in page.blocks if block.language == "sh" for each in block.commands()]


@pytest.mark.parametrize("page", [page for page in PAGES if page.blocks], ids=str)
def test_a_page_works_as_it_is_written(page, folder, request):
    text, own_server = page.path.read_text(), any(map(is_server, commands_of(page)))
    shared = request.getfixturevalue("server") if ":8000" in text and not own_server else None
    printed = None
    with Reader(folder, shared and shared.port) as reader:
        for block, following in zip(page.blocks, [*page.blocks[1:], None], strict=True):
            if block.language in OUTPUTS:
                assert printed is not None, f"no command prints this:\n{block.text}"
                assert OUTPUTS[block.language](block.text, printed), f"{block.text}\n{printed}"
                printed = None
                continue
            printed = follow(block, reader, folder)
            if not (following and '"error"' in following.text):
                assert '{"error"' not in (printed or ""), f"{block.text}\n{printed}"


def follow(block, reader, folder):
    """What the block prints, if it is run."""
    match block.language:
        case "sh":
            printed = None
            for servers, commands in groupby(filter(is_run, block.commands()), is_server):
                if servers:
                    for command in commands:
                        reader.start(command)
                else:
                    printed = reader.shell("\n".join(commands))
            return printed
        case "python":
            return reader.python(block.text)
        case "toml":
            (folder / "example.toml").write_text(block.text)
            parse_settings(load_config(folder / "example.toml").model)
        case language:
            assert language in NOT_COMMANDS, f"nothing checks a block of {language!r}"
    return None


def parse_widerank(arguments):
    """Has the real command line parse these arguments, and runs nothing."""
    command, context = typer.main.get_command(app), None
    while hasattr(command, "resolve_command"):
        context = typer.Context(command, parent=context)
        _, command, arguments = command.resolve_command(context, arguments)
    command.make_context("widerank", arguments, parent=context)


def output_of(module, *arguments):
    return subprocess.check_output([sys.executable, "-m", module, *arguments], cwd=ROOT, text=True)


def check(words):
    match words:
        case ["widerank", *arguments] | ["torchrun", _, _, "-m", "widerank", *arguments]:
            parse_widerank(arguments)
        case ["docker", "compose", "run", "--rm", service, *arguments]:
            assert f"\n  {service}:" in (ROOT / "docker-compose.yml").read_text()
            parse_widerank(arguments)
        case ["python", "-m", module, *arguments]:
            usage = re.sub(r"\x1b\[[\d;]*m", "", output_of(module, "--help"))
            options = {word for word in arguments if word.startswith("--")}
            assert options <= set(re.findall(r"[\w-]+", usage))
        case ["locust", *_]:
            output_of(*words, "--list")
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pip", "install", "--constraint", constraints, *_, requirement]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert set(requirement[2:-1].split(",")) <= set(project["optional-dependencies"])
            assert (ROOT / constraints).is_file()
        case ["kubectl", "apply", "-k", folder]:
            assert (ROOT / folder / "kustomization.yaml").is_file()


def test_commands_that_are_not_run_name_real_options_and_files():
    skipped = [each for page in PAGES for each in commands_of(page) if not is_run(each)]

    for command in skipped:
        check(shlex.split(command.replace("\\\n", ""), comments=True))
    assert [start for start in NOT_RUN if not any(c.startswith(start) for c in skipped)] == []


def test_the_checks_notice_a_wrong_example():
    with pytest.raises(Exception, match="No such option"):
        parse_widerank(["models", "canary", "models", "2", "--percent", "5"])
    answer = json.dumps({"version": 1, "items": [{"id": "a", "score": 0.2}], "degraded": ["store"]})
    assert shows_json('{"version": 1, "items": [{"score": 0.7}]}', answer)
    for wrong in ('{"version": 2}', '{"items": [{"logit": 0.7}]}', '{"degraded": []}'):
        assert not shows_json(wrong, answer)
    assert shows_text("…\nKept 1,200 rows.", "Read.\nKept  7 rows.")
    assert not shows_text("Kept 7 rows.\nRead.", "Read.\nKept 7 rows.")
