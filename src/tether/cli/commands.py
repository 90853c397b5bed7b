"""What each command does. Results go to `out`; everything else goes to standard error."""

import contextlib
import functools
import inspect
import json
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar, cast

import tether
from tether.algorithms.presets import PRESETS, find_algorithm
from tether.cli import comparison_output, gate_output, harden_output, stress_output, training_output
from tether.cli.exit_guard import time_limit
from tether.cli.grid_flags import parse_shared_settings
from tether.cli.parser import COMMANDS, JSON_FLAG, Destination
from tether.cli.setting_flags import describe_settings, parse_settings
from tether.cli.tuning import tuned_for_the_simulator
from tether.errors import InputError, located, usable_path
from tether.experiments.compare import compare
from tether.experiments.comparison import RunComparison
from tether.experiments.grid import grid
from tether.hardening.api import harden
from tether.settings import Positive, convert, to_data
from tether.store.folder import is_env_run
from tether.stresstest.api import stress
from tether.stresstest.campaign.api import campaign
from tether.stresstest.cases.case_file import cases_path
from tether.stresstest.cases.outcomes import CaseOutcome, Outcome, ReplayTally
from tether.stresstest.config import stress_defaults
from tether.stresstest.export import export
from tether.stresstest.gate.api import gate
from tether.stresstest.junit import JUnitFile, reporting
from tether.stresstest.own_env.settings import refuse_training, uses_own_env
from tether.stresstest.replay import replay, replay_each, victims_for
from tether.training.api import defaults, resume, train
from tether.training.config import Config
from tether.training.config_files import read_config_file, with_config_file
from tether.training.evaluation.api import evaluate
from tether.training.experiment import Run
from tether.training.tasks.checking import check
from tether.training.tasks.registry import NATIVE_TASKS

_Result = TypeVar("_Result")


def run_stress(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    arguments = _stress_arguments(options, extra)
    with time_limit(_timeout_s(options)), _tuned(options):
        result = stress(**arguments)
    show = functools.partial(stress_output.show_stress, victim=options.victim, env=options.env)
    return _finish(options, out, show, result, {**result.summary, "path": str(result.path)})


def run_campaign(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    arguments = _stress_arguments(options, extra)
    with time_limit(_timeout_s(options)), _tuned(options):
        result = campaign(**arguments)
    data = {**result.summary, "path": str(result.path)}
    return _finish(options, out, stress_output.show_campaign, result, data)


def run_check(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    settings = parse_settings(extra, None, _flag_names(options), task_options=True)
    arguments = _arguments(options)
    arguments["options"] = settings.get("task_options")
    found = check(**arguments)
    return _finish(options, out, training_output.show_check, found)


def run_train(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    run = train(**_training_arguments(options, extra, defaults(options.algorithm, options.task)))
    return _finish(options, out, training_output.show_run, run, _run_figures(run))


def run_grid(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    learners = [*(find_algorithm(name)[1] for name in options.algorithms or ()), *PRESETS.values()]
    settings = _arguments(options, goes_to="settings")
    settings |= parse_shared_settings(extra, learners, _flag_names(options))
    result = grid(**_arguments(options), settings=settings)
    data = {**result.comparison, "path": str(result.path)}
    return _finish(options, out, comparison_output.show_grid, result, data)


def run_resume(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    run = resume(**_arguments(options))
    return _finish(options, out, training_output.show_run, run, _run_figures(run))


def run_eval(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    show = functools.partial(
        training_output.show_evaluation, best=bool(options.best), greedy=bool(options.greedy)
    )
    settings = parse_settings(extra, None, _flag_names(options), task_options=True)
    arguments = _arguments(options)
    arguments["options"] = settings.get("task_options")
    return _finish(options, out, show, evaluate(**arguments))


def run_plot(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    arguments = _arguments(options)
    drawn = tether.plot(*arguments.pop("runs"), **arguments)
    return _finish(options, out, training_output.show_plot, drawn)


@tuned_for_the_simulator()
def run_replay(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    """As `tether.replay`, but each result is written as it comes, and none is kept."""
    outputs = [usable_path(file).resolve() for file in (options.junit, options.gif) if file]
    if len(set(outputs)) < len(outputs):
        error = InputError("--junit and --gif name the same file. Give each its own.")
        if outputs[0].exists():
            with contextlib.suppress(InputError):
                JUnitFile(options.junit, options.cases).fail(str(error))
        raise error
    call = inspect.signature(replay).bind(**_arguments(options))
    call.apply_defaults()
    arguments, tally = call.arguments, ReplayTally()
    cases, victim, batched, _ = map(arguments.pop, ("cases", "victim", "batched", "worker_timeout"))
    with reporting(options.junit, options.cases, "replay") as (junit, shown):
        path, timeout_s = cases_path(cases), _timeout_s(options)
        with (
            time_limit(timeout_s),
            victims_for(path, victim, batched, timeout_s, options.workdir) as victims,
        ):
            for result in replay_each(victims, **arguments):
                tally.add(outcome := CaseOutcome.of(result, bool(options.strict)))
                if junit:
                    junit.add(outcome.as_test())
                if options.json:
                    print(json.dumps(result), file=out)
        if junit:
            junit.finish(shown)
    if not options.json:
        stress_output.show_replays(tally, out)
    return int(tally.total[Outcome.FAILED] > 0)


def run_gate(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    with reporting(options.junit, options.run, "gate"):
        timeout_s, in_env = _timeout_s(options), is_env_run(usable_path(options.run))
    arguments = _arguments(options)
    arguments.update(victim=options.victim, worker_timeout=timeout_s)
    with time_limit(timeout_s), contextlib.nullcontext() if in_env else tuned_for_the_simulator():
        result = gate(**arguments)
    data = {**result.summary, "path": str(result.path)}
    _finish(options, out, gate_output.show_gate, result, data)
    return int(not result.passed)


def run_harden(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    with time_limit(_timeout_s(options)):
        result = harden(**_arguments(options))
    data = {**result.summary, "path": str(result.path)}
    return _finish(options, out, harden_output.show_hardening, result, data)


def run_compare(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    arguments = _arguments(options)
    comparison = compare(*arguments.pop("runs"), **arguments)
    if "rows" in comparison:
        show = comparison_output.show_comparison
        return _finish(options, out, show, cast(RunComparison, comparison))
    return _finish(options, out, stress_output.show_comparison, comparison)


def run_export(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    if bool(options.file) == bool(options.openscenario):
        raise InputError("give either --onnx FILE for a policy, or --openscenario DIR for cases.")
    given = _arguments(options)
    source = given.pop("cases")
    taken = inspect.signature(tether.export_onnx if options.file else export).parameters
    for name, value in given.items():
        if value and name not in (*taken, "overwrite"):  # A model is always overwritten.
            flag, use = name.replace("_", "-"), "openscenario" if options.file else "onnx"
            raise InputError(f"--{flag} is for --{use}. Leave it out.")
    arguments = {name: value for name, value in given.items() if name in taken}
    if options.file:
        model = tether.export_onnx(source, **arguments)
        return _finish(options, out, training_output.show_model, model)
    files = export(source, **arguments)
    return _finish(options, out, stress_output.show_export, files, [str(file) for file in files])


def run_list(options: Namespace, extra: Sequence[str], out: TextIO) -> int:
    if options.what == "settings":
        chosen = find_algorithm(options.algorithm)[1]
        print(json.dumps(to_data(chosen)) if options.json else describe_settings(chosen), file=out)
        return 0
    lists = {
        "algorithms": {name: training_output.describe_parts(x) for name, x in PRESETS.items()},
        "tasks": {name: summary for name, (summary, _) in NATIVE_TASKS.items()},
    }
    names = {what: list(entries) for what, entries in lists.items()}
    shown = {options.what: lists[options.what]} if options.what else lists
    return _finish(options, out, training_output.show_lists, shown, names.get(options.what, names))


def _timeout_s(options: Namespace) -> float:
    with located("--worker-timeout"):
        return float(convert(options.worker_timeout or Config.worker_timeout, Positive))


def _arguments(options: Namespace, goes_to: Destination = "function") -> dict[str, Any]:
    """The flags that were given, as keyword arguments of the command's function."""
    return {
        flag.dest: flag.parse(value) if flag.parse else value
        for flag in COMMANDS[options.command].flags
        if flag.goes_to == goes_to and (value := getattr(options, flag.dest)) is not None
    }


def _tuned(options: Namespace) -> contextlib.AbstractContextManager[None]:
    if uses_own_env(options.env, options.simulator, options.config):
        return contextlib.nullcontext()
    return tuned_for_the_simulator()


def _stress_arguments(options: Namespace, extra: Sequence[str]) -> dict[str, Any]:
    if not uses_own_env(options.env, options.simulator, options.config):
        return _training_arguments(options, extra, stress_defaults(options.algorithm))
    # An algorithm's flags are read as usual, so that they are refused with the reason.
    refuse_training(options.algorithm, None, None)
    return _arguments(options) | {"settings": _settings(options, extra, stress_defaults(None))}


def _training_arguments(options: Namespace, extra: Sequence[str], base: Config) -> dict[str, Any]:
    """`_arguments`, with the --config file's contents and the algorithm's flags as `settings`."""
    arguments = _arguments(options)
    if options.config is not None:
        # The file may choose other parts of the algorithm, which have other flags.
        arguments["config"] = read_config_file(Path(options.config))
        with located(options.config):
            base = with_config_file(base, arguments["config"])
    return arguments | {"settings": _settings(options, extra, base)}


def _settings(options: Namespace, extra: Sequence[str], base: Config) -> dict[str, object]:
    settings = _arguments(options, goes_to="settings")
    if (discount := settings.pop("discount", None)) is not None:
        settings |= {"reward_discount": discount, "cost_discount": discount}
    takes_task = options.command == "train"
    return settings | parse_settings(extra, base.learner, _flag_names(options), takes_task)


def _flag_names(options: Namespace) -> list[str]:
    flags = JSON_FLAG, *COMMANDS[options.command].flags
    return [flag.name for flag in flags if flag.name.startswith("--")]


def _run_figures(run: Run) -> dict[str, object]:
    inner = {"runs": {each.path.name: _run_figures(each) for each in run.runs}}
    return {
        **(inner if run.runs else run.metrics),
        "stopped": run.stopped,
        "path": str(run.path) if run.path.exists() else None,
    }


def _finish(
    options: Namespace,
    out: TextIO,
    show: Callable[[_Result, TextIO], None],
    result: _Result,
    as_json: object = None,
) -> int:
    """Show `result` to a person. With --json, print it, or `as_json` if it is not plain data."""
    if options.json:
        print(json.dumps(result if as_json is None else as_json), file=out)
    else:
        show(result, out)
    return 0
