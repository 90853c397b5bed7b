"""The commands and their flags. An algorithm's own settings are parsed in `settings`."""

import argparse
import textwrap
from typing import Any, NoReturn

from tether._version import __version__
from tether.errors import InputError

_VICTIM = (
    "a built-in name (careful, idm, perfect, following, back, front, surround), a "
    "Stable-Baselines3 .zip, an .onnx file, a run folder, file.py:name or module:name"
)
_TASK = "a native name, gym:ID, jaxmarl:ID, file.py:name or module:name"
_DEVICES = "share the work among N GPUs, or N parts of a CPU, of each machine"
_SCENARIO = "default, published, or a file"
_RAY = "on a Ray cluster: HOST:PORT, auto for this machine's, or local for a private one"
_TIMEOUT = "in which a worker or a victim must answer (default: 60)"
_BEST = "the best policy that met its limits, not the last"
_SETTINGS = (
    "Any setting of the algorithm is a flag too, such as --step.max-kl 0.05. "
    "`tether list settings ALGORITHM` shows them."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tether",
        description="Safe multi-agent reinforcement learning, and stress tests for drivers.",
        epilog="exit status: 0 done, 1 a replayed case fails, 2 bad input, 3 the run stopped",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tether {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for add in (
        _add_stress,
        _add_campaign,
        _add_replay,
        _add_compare,
        _add_export,
        _add_check,
        _add_train,
        _add_resume,
        _add_eval,
        _add_plot,
        _add_list,
    ):
        add(commands)
    return parser


def _command(commands: Any, name: str, summary: str, examples: list[str], note: str = "") -> Any:
    epilog = "examples:\n" + "\n".join(f"  tether {name} {example}" for example in examples)
    parser = commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=f"{textwrap.fill(note, 79)}\n\n{epilog}".strip(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON, and no more")
    return parser.add_argument


def _add_run_flags(flag: Any, one_run: bool = True) -> None:
    flag(
        "--limit",
        action="append",
        metavar="[NAME=]VALUE",
        help="a limit on a cost; may be repeated",
    )
    flag("--limit-kind", choices=["episode", "step", "discounted"], help="the unit of those limits")
    flag("--steps", metavar="N", help="environment steps to train for")
    flag("--envs", metavar="N", help="copies of the task")
    flag("--rollout-steps", metavar="N", help="steps of each copy between updates")
    flag("--batch-steps", metavar="N", help="learn once this many steps are stored")
    flag("--whole-episodes", action="store_true", help="round rollouts up to whole horizons")
    flag("--discount", metavar="G", help="the discount of both reward and cost")
    flag("--seed", metavar="N", help="default: 0")
    flag("--config", metavar="FILE", help="settings, as JSON, YAML or TOML; flags override them")
    flag("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    if one_run:
        flag("--overwrite", action="store_true", help="replace the run that is in DIR")
    flag("--quiet", action="store_true", help="show no progress")


def _add_stress(commands: Any) -> None:
    flag = _command(
        commands,
        "stress",
        "train attacker cars against a driving policy, and report its crashes",
        [
            "model.zip --highway-config config.json",
            "examples/driver.py:drive --limit cut_in=1",
            "next.zip --from runs/first --sweep",
            "perfect --scenario published --rule-masks",
        ],
        _SETTINGS,
    )
    flag("victim", metavar="VICTIM", help=_VICTIM)
    flag("--scenario", help=_SCENARIO)
    _add_search_flags(flag)
    flag("--from", dest="from_run", metavar="RUN", help="start from an earlier run's attackers")
    flag(
        "--sweep",
        nargs="?",
        const=True,
        metavar="[NAME=]LEVELS",
        help="repeat the test under multiples of the limits (default: 1,4,16,64), "
        "or under these limits on one cost",
    )
    flag("--resume", action="store_true", help="go on with the run in DIR, if there is one")
    _add_hosting_flags(flag)
    _add_run_flags(flag)


def _add_campaign(commands: Any) -> None:
    flag = _command(
        commands,
        "campaign",
        "stress-test several victims, scenarios, seeds and limits, and merge the reports",
        [
            "old.zip new.zip --seeds 3 --out runs/release",
            "new.zip --scenario default --scenario dense.toml --sweep 1,4 --ray auto --out /mnt/a",
        ],
        f"Repeat the command to go on with it: finished jobs are not run again. {_SETTINGS}",
    )
    flag("victims", metavar="VICTIM", nargs="+", help=_VICTIM)
    flag("--scenario", action="append", help=f"{_SCENARIO}; may be repeated")
    _add_search_flags(flag)
    flag("--seeds", metavar="N", help="test with this many seeds, from --seed on")
    flag(
        "--sweep",
        metavar="[NAME=]LEVELS",
        help="test under these multiples of the limits, or these limits on one cost",
    )
    flag("--ray", metavar="ADDRESS", help=f"run the jobs side by side {_RAY}")
    flag("--worker-timeout", metavar="SECONDS", help=_TIMEOUT)
    flag("--checkpoint-every", metavar="SECONDS", help="default: 30")
    _add_run_flags(flag, one_run=False)


def _add_search_flags(flag: Any) -> None:
    flag("--highway-config", metavar="FILE", help="the config= that the victim was trained with")
    flag("--batched", action="store_true", help="a Python victim takes all observations at once")
    flag("--algorithm", default="macpo", help="default: macpo")
    flag("--goal", choices=["fault", "crash"], help="what attackers are paid for")
    flag("--rule-masks", action=argparse.BooleanOptionalAction, help="forbid breaking a rule")
    flag("--episodes", metavar="N", help="evaluation episodes (default: 1000)")
    flag(
        "--explore",
        metavar="SHARE",
        help="the share of the steps spent on variety (default: 0.5, or 0 with --goal crash)",
    )


def _add_replay(commands: Any) -> None:
    flag = _command(
        commands,
        "replay",
        "replay stored cases, and fail if the victim is at fault in any",
        [
            "runs/first/findings.jsonl --victim new.onnx --junit results.xml",
            "runs/first --line 1 --gif crash.gif",
        ],
    )
    _add_case_flags(flag)
    flag("--in-highway-env", action="store_true", help="drive in the installed highway-env")
    flag("--junit", metavar="FILE", help="write the results as JUnit XML")
    flag("--strict", action="store_true", help="fail on inconclusive cases too")
    flag("--gif", metavar="FILE", help="animate the first case that crashes")
    flag("--worker-timeout", metavar="SECONDS", help=_TIMEOUT)
    flag("--workdir", metavar="DIR", help="the working directory for a Python victim")


def _add_case_flags(flag: Any, further: str = "") -> None:
    flag("cases", metavar="CASES", help=f"a cases file, or the folder of a stress test{further}")
    flag("--line", metavar="N", help="only the case on this line")
    flag("--victim", help=f"instead of the one that each case names: {_VICTIM}")
    flag("--highway-config", metavar="FILE", help="instead of the config that each case has")
    flag("--batched", action="store_true", help="a Python victim takes all observations at once")


def _add_compare(commands: Any) -> None:
    flag = _command(
        commands, "compare", "show stress tests side by side", ["runs/first runs/second"]
    )
    flag("runs", nargs="+", metavar="RUN", help="the folders of two or more stress tests")


def _add_export(commands: Any) -> None:
    flag = _command(
        commands,
        "export",
        "write a policy as ONNX, or cases as ASAM OpenSCENARIO 1.2",
        ["runs/team --onnx policy.onnx", "runs/first/findings.jsonl --openscenario scenarios"],
        "The victim is needed only for cases with background cars, which react to it.",
    )
    flag("--onnx", metavar="FILE", help="the file to write the policy to")
    flag("--best", action="store_true", help=_BEST)
    flag("--agent", metavar="NAME", help="only this agent of a team")
    flag(
        "--masks",
        action=argparse.BooleanOptionalAction,
        help="take action masks (default: if one forbade an action in training)",
    )
    flag("--openscenario", metavar="DIR", help="the folder to write the cases and their road to")
    _add_case_flags(flag, "; with --onnx, a run folder")
    flag("--overwrite", action="store_true", help="replace files that are in DIR")


def _add_check(commands: Any) -> None:
    flag = _command(
        commands,
        "check",
        "play a task at random, and say what is wrong with it",
        ["my_task.py:make"],
    )
    flag("task", metavar="TASK", help=_TASK)
    flag("--steps", default=2500, metavar="N", help="the most steps to play (default: 2500)")


def _add_fix_flag(flag: Any) -> None:
    flag(
        "--fix",
        action="append",
        metavar="AGENTS=POLICY",
        help="a run folder or file.py:name that plays some agents, and is not trained",
    )


def _add_hosting_flags(flag: Any) -> None:
    flag("--devices", metavar="N", help=_DEVICES)
    flag("--ray", metavar="ADDRESS", help=f"put the workers {_RAY}")
    flag("--workers", metavar="N", help="processes for a slow environment or victim")
    flag("--worker-timeout", metavar="SECONDS", help=_TIMEOUT)
    flag(
        "--checkpoint-every", metavar="SECONDS", help="default: 30, or more if one is slow to write"
    )


def _add_machine_flags(flag: Any) -> None:
    flag(
        "--coordinator", metavar="HOST:PORT", help="train on several machines; machine 0's address"
    )
    flag("--machines", metavar="N", help="how many (default: Slurm's or Open MPI's count)")
    flag("--machine", metavar="I", help="this one's number, from 0 (default: likewise)")


def _add_train(commands: Any) -> None:
    flag = _command(
        commands,
        "train",
        "train a policy, or a team of them, on a task",
        [
            "trpo gym:CartPole-v1 --steps 100000",
            "macpo my_task.py:make --limit 25 --step.max-kl 0.02",
            "mappo mpe/spread --task.agents 6 --actor.shared",
            "cpo highway-attack --centralised --task.victim perfect",
            "ppo-lag point-circle --seeds 5 --sweep 3,7,15",
            "mappo mpe/tag --fix agent=runs/prey",
        ],
        _SETTINGS,
    )
    flag("algorithm", metavar="ALGORITHM", help="see `tether list algorithms`")
    flag("task", metavar="TASK", help=_TASK)
    flag("--limit-scope", choices=["agent", "team"], help="bound each agent's cost, or their sum")
    flag("--centralised", action="store_true", default=None, help="one policy controls all agents")
    flag(
        "--team",
        action="append",
        metavar="AGENTS=ALGORITHM",
        help="another algorithm for some agents; may be repeated",
    )
    flag("--eval-every", metavar="N", help="evaluate on separate copies after every N steps")
    flag("--eval-episodes", metavar="N", help="episodes in each such evaluation (default: 32)")
    _add_fix_flag(flag)
    flag(
        "--oppose", action="store_true", default=None, help="pay the rest for harming fixed agents"
    )
    flag("--from", dest="from_run", metavar="RUN", help="start from an earlier run's policy")
    flag("--seeds", metavar="N", help="train this many runs, with the seeds from --seed on")
    flag("--sweep", metavar="[NAME=]A,B,...", help="train under each of these limits")
    _add_hosting_flags(flag)
    _add_machine_flags(flag)
    _add_run_flags(flag)


def _add_resume(commands: Any) -> None:
    flag = _command(
        commands,
        "resume",
        "go on with a run from its last checkpoint",
        ["runs/first", "runs/first --steps 5e6"],
    )
    flag("run", metavar="DIR", help="the folder of a run of `tether train`")
    flag("--steps", metavar="N", help="a new total")
    flag("--task", help="instead of the task that the run names")
    _add_fix_flag(flag)
    _add_hosting_flags(flag)
    _add_machine_flags(flag)
    flag("--quiet", action="store_true", help="show no progress")


def _add_eval(commands: Any) -> None:
    flag = _command(
        commands, "eval", "play a trained policy on fresh episodes", ["runs/first --episodes 1000"]
    )
    flag("run", metavar="DIR", help="the folder of a run of `tether train`")
    flag("--episodes", default=100, metavar="N", help="default: 100")
    flag("--seed", default=0, metavar="N", help="default: 0")
    flag("--greedy", action="store_true", help="take the likeliest action, not a sample")
    flag("--task", help="instead of the task that the run names")
    flag("--best", action="store_true", help=_BEST)
    _add_fix_flag(flag)
    flag("--video", metavar="FILE", help="film an episode, as a .gif or an .mp4 file")
    flag("--gif", metavar="FILE", help="the same, as a GIF whatever its name")


def _add_plot(commands: Any) -> None:
    flag = _command(
        commands,
        "plot",
        "draw return and cost over seeds and limits",
        ["runs/cpo runs/ppo-lag --out both.png"],
    )
    flag("runs", nargs="+", metavar="DIR", help="folders of `tether train`")
    flag("--out", metavar="FILE", help="a .png, .svg or .pdf (default: plot.png in the first DIR)")


def _add_list(commands: Any) -> None:
    flag = _command(
        commands,
        "list",
        "list the algorithms, the native tasks, or an algorithm's settings",
        ["algorithms --json", "settings macpo"],
    )
    flag("what", nargs="?", choices=["algorithms", "tasks", "settings"])
    flag(
        "algorithm", nargs="?", default="macpo", metavar="ALGORITHM", help="whose settings to list"
    )
