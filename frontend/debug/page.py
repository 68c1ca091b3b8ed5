"""The report: one HTML file that needs no network. Text enters it only through `_tag`, which escapes it."""

from __future__ import annotations

import base64
import difflib
import hashlib
import html
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from braze.debug import drawing
from braze.debug.explanations import refusals, step_title
from braze.debug.timings import PlanTimings, counted, duration, short
from braze.ir.kernel import Kernel
from braze.runtime.tracing.observers import Place

if TYPE_CHECKING:
    from braze.debug.traces import LoneCalls, Realizes, Trace

# Beyond this many, the plans that took least time are left out.
MOST_PLANS = 24
MOST_BUILDS = 8
MOST_LONE_CALLS = 40
CONTEXT = 2
GUESSED = (
    "A line marked ~ is only the first line that made such a call. "
    "For exact lines, record within `with braze.debug.trace():`."
)


class _Markup(str):
    """Text that is HTML already."""


def _tag(name: str, *children: str | Iterable[str] | None, **attributes: object) -> _Markup:
    flat = [
        x for child in children if child is not None for x in ([child] if isinstance(child, str) else child)
    ]
    content = "".join(x if isinstance(x, _Markup) else html.escape(x) for x in flat)
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    return _Markup(f"<{name}{settings}>{content}</{name}>")


def _table(header: Sequence[str], rows: Iterable[str], **attributes: object) -> _Markup:
    return _tag(
        "table", _tag("thead", _tag("tr", (_tag("th", x) for x in header))), _tag("tbody", rows), **attributes
    )


def write_page(
    path: Path,
    title: str,
    plans: Sequence[PlanTimings],
    trace: Trace | None,
    notice: str | None = None,
) -> Path:
    style, script = (
        resources.files(__package__).joinpath(x).read_text("utf-8") for x in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = _tag(
        "head",
        _Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        _Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        _tag("title", title),
        _tag("style", _Markup(style)),
    )
    body = _tag("body", _Page(plans).body(title, trace, notice), _tag("script", _Markup(script)))
    # A file's name may hold bytes that are no text.
    path.write_text("<!doctype html>\n" + _tag("html", head, body, lang="en"), "utf-8", "replace")
    return path


class _Page:
    def __init__(self, plans: Sequence[PlanTimings]) -> None:
        self.plans = plans
        self.shown = sorted(range(len(plans)), key=lambda number: -plans[number].seconds)[:MOST_PLANS]
        # Each distinct source, with its number and its assembly. A model's layers share most of theirs.
        self.codes: dict[str, tuple[int, str]] = {}

    def body(self, title: str, trace: Trace | None, notice: str | None) -> Iterator[str]:
        kernels = [kernel for plan in self.plans for kernel in plan.kernels]
        seconds = duration(sum(plan.seconds for plan in self.plans))
        runs = counted(sum(plan.runs for plan in self.plans), "run")
        summary = (
            f"{counted(len(self.plans), 'plan')}, {counted(len(kernels), 'kernel')}, {runs} in {seconds}"
        )
        if trace is not None and trace.seconds:
            summary += f". In all {trace.account()}"
        options = [_tag("option", self._title(number), value=f"plan{number}") for number in self.shown]
        chooser = _tag("select", options, aria_label="Plan") if len(options) > 1 else None
        yield _tag("header", _tag("h1", title), _tag("span", summary), chooser)
        notices = [
            notice,
            not self.plans and "Nothing was pending, so there is nothing to show.",
            len(self.plans) > MOST_PLANS and f"Only the {MOST_PLANS} plans that took longest are shown.",
            any(not place.exact for kernel in kernels for place in kernel.places) and GUESSED,
        ]
        yield from (_tag("p", text, class_="notice") for text in notices if text)
        yield from [self._plan(number) for number in self.shown]
        if trace is not None and trace.realizes:
            yield _tag("h2", "What forced each realize")
            header = ["line", "times", "running", "because", "tier", "plans"]
            yield _table(header, map(self._realizes, trace.realizes.values()), class_="realizes")
        if trace is not None and trace.lone_calls:
            yield _tag("h2", "The calls that took longest on their own")
            longest = sorted(trace.lone_calls.values(), key=lambda own: -own.seconds)[:MOST_LONE_CALLS]
            yield _table(["line", "times", "running", "call"], map(_lone_calls, longest), class_="realizes")
        for source, (number, assembly) in self.codes.items():
            yield _tag("template", source, id=f"source{number}")
            yield _tag("template", assembly, id=f"assembly{number}")

    def _title(self, number: int) -> str:
        plan = self.plans[number]
        figures = [counted(len(plan.kernels), "kernel"), counted(plan.runs, "run"), duration(plan.seconds)]
        return f"plan {number}{', of one call' * (plan.tier == 'calls')}: {', '.join(figures)}"

    def _realizes(self, own: Realizes) -> str:
        def link(number: int | None) -> str:
            text = "a plan" if number is None else f"plan {number}"
            return _tag("a", text, href=f"#plan{number}") if number in self.shown else text

        plans = [
            _tag("div", link(number), f" built in {duration(build.ended - build.began)}: {build.reason}")
            for number, build in own.builds[:MOST_BUILDS]
        ]
        if len(own.builds) > MOST_BUILDS:
            plans.append(_tag("div", f"and {len(own.builds) - MOST_BUILDS} more were built"))
        built = {number for number, _ in own.builds}
        others = [number for number in own.plans if number not in built and number in self.shown]
        plans += [_tag("div", link(number)) for number in others]
        cells = [
            _source_line(Place(own.site, False)),
            str(own.count),
            duration(own.seconds),
            own.cause,
            [_tag("div", line) for line in own.tier_lines()],
            plans,
        ]
        return _tag("tr", (_tag("td", cell) for cell in cells))

    def _plan(self, number: int) -> str:
        plan, prefix = self.plans[number], f"plan{number}-"
        if not plan.kernels:
            overview = _tag("p", "This plan runs no kernels.", class_="notice")
        else:
            blocks = plan.compilation.listing(plan.compilation.stages[-1])
            details = [self._details(plan, position, block) for position, block in enumerate(blocks)]
            side = _tag("div", _tag("div", _kernel_table(plan), class_="kernels"), details, class_="side")
            overview = _tag("div", _figure(plan, prefix), side, class_="overview")
        passes = [_tag("h2", "The IR after each pass"), *_passes(plan)]
        return _tag("section", overview, passes, id=f"plan{number}", class_="plan")

    def _details(self, plan: PlanTimings, position: int, block: str) -> str:
        kernel, step = plan.kernels[position], plan.compilation.steps[position]
        views = {"IR": _tag("pre", block)}
        if isinstance(step, Kernel):
            compiled = plan.compilation.plan
            assert compiled is not None
            if (source := compiled.source(step)) not in self.codes:
                self.codes[source] = len(self.codes), compiled.assembly(step)
            views |= {
                x: _tag("pre", data_text=f"{x.lower()}{self.codes[source][0]}")
                for x in ("Source", "Assembly")
            }
        return _tag(
            "article",
            _tag("h3", f"{step_title(plan, position)}: {kernel.name}"),
            _tag("ul", (_tag("li", _source_line(place)) for place in kernel.places), class_="lines"),
            _tag("ul", (_tag("li", sentence) for sentence in refusals(plan, position)), class_="refusals"),
            _tag("nav", (_tag("button", name) for name in views)),
            views.values(),
            hidden="",
        )


def _lone_calls(own: LoneCalls) -> str:
    cells = [_source_line(own.place), str(own.count), duration(own.seconds), own.name]
    return _tag("tr", (_tag("td", cell) for cell in cells))


def _source_line(place: Place) -> str:
    label = short(place) + " (backward)" * place.backward
    return _tag("span", _tag("span", label, class_="place", title=place.site), " ", _tag("code", place.text))


def _figure(plan: PlanTimings, prefix: str) -> str:
    try:
        picture = _Markup(drawing.plan_picture(plan, prefix))
    except drawing.NoPicture as reason:
        return _tag("figure", _tag("p", str(reason), class_="notice"))
    legend = [_tag("span", name, class_=f"key {name}") for name in ("forward", "backward")]
    zoom = [
        _tag("button", label, data_zoom=factor) for label, factor in (("−", 0.75), ("+", 4 / 3), ("Fit", 0))
    ]
    caption = _tag("figcaption", legend, _tag("span", "solid: through memory; dashed: fused"), zoom)
    return _tag("figure", caption, _tag("div", picture, class_="picture"))


def _kernel_table(plan: PlanTimings) -> str:
    longest = max(kernel.typical.seconds for kernel in plan.kernels) or 1.0
    rows = [
        _tag(
            "tr",
            _tag("td", str(position), data_order=position),
            _tag("td", kernel.name, title=kernel.name),
            _tag("td", kernel.form),
            _tag("td", str(kernel.shape)),
            _tag(
                "td",
                duration(kernel.typical.seconds) if kernel.runs else "",
                data_order=-kernel.typical.seconds,
                style=f"--share: {kernel.typical.seconds / longest:.0%}",
            ),
            _tag("td", kernel.rate),
            data_step=position,
            tabindex=0,
        )
        for position, kernel in enumerate(plan.kernels)
    ]
    return _table(["#", "calls", "form", "result", "time", "rate"], rows)


def _passes(plan: PlanTimings) -> Iterator[str]:
    before: list[str] = []
    for stage in plan.compilation.stages:
        after = plan.compilation.listing(stage)
        changes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        removed = sum(end - start for kind, start, end, _, _ in changes if kind != "equal")
        added = sum(end - start for kind, _, _, start, end in changes if kind != "equal")
        figures = (
            [_tag("del", f"−{removed}"), " ", _tag("ins", f"+{added}")] if added or removed else ["no change"]
        )
        summary = _tag("summary", _tag("b", stage.name), figures)
        yield _tag(
            "details", summary, _tag("pre", _difference(before, after, changes)) if added or removed else None
        )
        before = after


def _difference(
    before: list[str], after: list[str], changes: Sequence[tuple[str, int, int, int, int]]
) -> Iterator[str]:
    """Long stretches that are the same in both are folded away."""
    for kind, start, end, new_start, new_end in changes:
        old, new = before[start:end], after[new_start:new_end]
        if kind != "equal":
            yield from (_tag(name, item) for name, own in (("del", old), ("ins", new)) for item in own)
        elif len(new) <= 3 * CONTEXT:
            yield _tag("div", "\n".join(new))
        else:
            middle = new[CONTEXT:-CONTEXT]
            yield _tag("div", "\n".join(new[:CONTEXT]))
            yield _tag("details", _tag("summary", f"{len(middle)} unchanged"), "\n".join(middle))
            yield _tag("div", "\n".join(new[-CONTEXT:]))
