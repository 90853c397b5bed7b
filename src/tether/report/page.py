"""Put the page together, within its size limit."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from tether.driving.trajectory import Trajectory
from tether.report import (
    cause_figures,
    causes,
    formatting,
    hardening,
    own_env,
    stills,
    trajectory_json,
)
from tether.report.cards import Card, findings, fit_cards, make_cards
from tether.report.curves import learning_plots, sweep_plot
from tether.report.headline import campaign_headline, overall_verdict
from tether.report.rates import episodes_of, in_own_env, teams, worst_rate

if TYPE_CHECKING:  # Importing `tether.store` loads JAX.
    from tether.store.gate_summary import GateSummary
    from tether.store.harden_summary import HardenSummary
    from tether.store.summary import CampaignSummary, StressSummary

MOST_BYTES = 5_000_000
# For what depends on the cards that fit: the first screen's finding, and notes on what is left out.
_RESERVE_BYTES = 150_000
# With these, everything but the cards is bounded. The longest text holds any path that Linux can.
_MOST_CHARACTERS, _MOST_SETTINGS, _MOST_COSTS, _MOST_LEVELS = 5000, 300, 8, 64
_MOST_CAUSES_LISTED = 12

_STYLES = ("page.css", "figures.css", "findings.css", "causes.css", "coverage.css", "print.css")
_SCRIPTS = ("trajectory.js", "road.js", "player.js", "page.js")


def render_report(
    summary: StressSummary,
    settings: Mapping[str, object],
    metrics: Sequence[Mapping[str, object]],
    trajectories: Mapping[int, Trajectory],
    versions: Mapping[str, str],
    facts: Mapping[str, str] | None = None,
) -> str:
    """The HTML of a stress test's report: under 5 MB as UTF-8, and asking for no other file.

    `summary`, `settings` and `metrics` are what summary.json, config.json and metrics.jsonl hold.
    `trajectories` are by the `line` of each entry of the summary's `kinds`, `too_late`,
    `off_road` and `needless_braking`, and of each cause's `smallest`.
    `facts` are what the simulator has to say of its road and its clock, by heading.
    """
    costs = dict(islice(summary["costs"].items(), _MOST_COSTS))
    sweep = summary.get("sweep")
    levels = sweep["levels"][:_MOST_LEVELS] if sweep else []
    is_own_env, found, team = (
        in_own_env(summary),
        summary.get("causes", []),
        causes.best_team(summary),
    )
    context: dict[str, object] = {
        "own_env": is_own_env,
        "comparison": own_env.compare(summary) if is_own_env else None,
        "rate_names": own_env.RATE_NAMES,
        "episodes": {team: episodes_of(summary, team) for team in teams(summary)},
        "finding_count": sum(map(len, findings(summary).values())) + len(found),
        "causes": found[:_MOST_CAUSES_LISTED],
        "analysed": causes.analysed_failures(summary),
        "team": team,
        "summary": summary,
        "settings": settings,
        "scenario": _scenario(settings),
        "all_settings": list(islice(formatting.flatten(settings), _MOST_SETTINGS)),
        "versions": list(islice(versions.items(), _MOST_COSTS)),
        "facts": list(islice((facts or {}).items(), _MOST_COSTS)),
        "verdict": overall_verdict(summary),
        "teams": dict(islice(teams(summary).items(), _MOST_COSTS)),
        "worst_team": worst_rate(summary, "valid_failure_rate")[0],
        "costs": costs,
        "curves": learning_plots(metrics, costs, is_own_env),
        "levels": levels,
        "sweep": sweep_plot(sweep["name"], levels, is_own_env) if sweep and levels else None,
        **_assets(with_script=True),
    }

    def draw_page(cards: Sequence[Card]) -> str:
        return _render("page.html", **context, cards=cards)

    def draw_card(card: Card) -> str:
        if cause := card.cause:
            numbered = enumerate((x["kind"] for x in summary["kinds"]), 1)
            kinds = [(number, kind) for number, kind in numbered if kind in cause["kinds"]]
            return _render("cause.html", card=card, own_env=is_own_env, team=team, kinds=kinds)
        kind = card.finding["kind"] if card.category == "kinds" else None
        ids = [cause["id"] for cause in found if kind in cause["kinds"]]
        return _render("card.html", card=card, own_env=is_own_env, causes=ids)

    room = MOST_BYTES - _RESERVE_BYTES - len(draw_page([]).encode())
    cards = make_cards(summary, trajectories)
    return draw_page(fit_cards(cards, draw_card, room))


def render_campaign(summary: CampaignSummary) -> str:
    """The HTML of a campaign's report, from what its summary.json holds. It links to the jobs'."""
    return _render(
        "campaign.html",
        **{"causes": [], **summary},
        **_assets(with_script=False),
        causes_headline=causes.campaign_causes_headline(summary),
        headline=campaign_headline(summary),
        own_traffic=[own_env.own_traffic_of(group["jobs"]) for group in summary["groups"]],
        incidents=[own_env.incidents_in(group["jobs"]) for group in summary["groups"]],
    )


def render_gate(summary: GateSummary) -> str:
    """The HTML of a gate's report, from what its gate.json holds."""
    return _render("gate.html", **summary, **_assets(with_script=False))


def render_hardening(summary: HardenSummary) -> str:
    """The HTML of a hardening run's report, from what its summary.json holds."""
    return _render(
        "hardening.html",
        **summary,
        **_assets(with_script=False),
        attack_names=hardening.ATTACK_NAMES,
        own_rows=list(hardening.own_traffic_rows(summary)),
        remaining=hardening.remaining_causes(summary),
        trade_off=hardening.candidates_plot(summary),
    )


def _render(template: str, **context: object) -> str:
    return formatting.printable(_templates().get_template(template).render(context))


def _assets(with_script: bool) -> dict[str, str]:
    """The page's style and script, and a Content Security Policy that allows no others."""
    style, script = _bundle(_STYLES), _bundle(_SCRIPTS) if with_script else ""
    scripts = _digest(script) if script else "none"
    policy = (
        f"default-src 'none'; style-src '{_digest(style)}'; script-src '{scripts}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return {"style": Markup(style), "script": Markup(script), "policy": policy}


def _scenario(settings: Mapping[str, object]) -> Mapping[str, object]:
    options = settings.get("task_options")
    scenario = options.get("scenario") if isinstance(options, Mapping) else None
    return scenario if isinstance(scenario, Mapping) else {}


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tether.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_bounded,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    numbers = formatting.percent, formatting.percent_range, formatting.number, formatting.duration
    words = formatting.date, formatting.clip, formatting.short_name, formatting.team_name
    figures = stills.sketch, stills.trajectory_plots, stills.moments, trajectory_json.pack
    on_causes = causes.causes_counted, causes.missed_by_team, causes.doubts
    across_runs = causes.by_group, causes.found_in, causes.cause_in_run, causes.share_or_unknown
    of_causes = cause_figures.mistake_scenes, cause_figures.boundary_plot
    filters = *numbers, *words, *figures, *on_causes, *across_runs, *of_causes
    templates.filters.update({each.__name__: each for each in filters})
    templates.filters.update(counted=formatting.count, band_name=formatting.band_name)
    return templates


def _bounded(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return formatting.clip(value, _MOST_CHARACTERS)
    return value


def _bundle(names: Sequence[str]) -> str:
    assets = files("tether.report") / "assets"
    return "\n".join((assets / name).read_text(encoding="utf-8") for name in names)


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
