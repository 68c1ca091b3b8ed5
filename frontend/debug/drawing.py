"""Pictures of graphs, laid out by Graphviz."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Iterator

import networkx as nx

from braze.debug.explanations import part_lines, source_part, step_title
from braze.debug.timings import PlanTimings, call_names, duration
from braze.ir.provenance import Calls

ADVICE = "To see the graph, install Graphviz: `apt install graphviz` or `brew install graphviz`."
LAYOUT_SECONDS = 60
# In a plan of more steps, inputs are left out, and a value from far back is named instead of getting an edge.
DETAILED_STEPS = 40
LONGEST_EDGE = 12
# Independent steps, such as an optimizer's, would otherwise all lie in one row.
WIDEST_ROW = 4
STYLE = """
    graph [fontname="Helvetica,Arial,sans-serif", fontsize=10, bgcolor=none, nodesep=0.15, ranksep=0.2];
    node [fontname="Helvetica,Arial,sans-serif", fontsize=11, shape=box, style="rounded,filled", height=0.25,
          margin="0.1,0.04", color="#5b7fb5", fillcolor="#dce8fa"];
    edge [color="#7d8590", arrowsize=0.6, fontname="Helvetica,Arial,sans-serif", fontsize=9];
"""
BACKWARD = {"color": "#c2742c", "fillcolor": "#fde7cf", "style": "filled", "class": "backward"}
THROUGH_MEMORY = {"penwidth": "1.4", "color": "#424a53", "minlen": "2"}
INPUT = {"shape": "plain", "style": "solid", "fontsize": "9", "fontcolor": "#57606a"}


class NoPicture(Exception):
    """Its message tells the user why."""


def _attributes(attributes: dict[str, str]) -> list[str]:
    """Graphviz reads backslashes and HTML entities inside quotes, and XML forbids control characters."""
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"}
    special = re.compile(r'[\\"&\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]')
    return [
        f'{name}="{special.sub(lambda match: escapes.get(match[0], "?"), value)}"'
        for name, value in attributes.items()
    ]


def _statement(subject: str, attributes: dict[str, str]) -> str:
    return f"{subject} [{', '.join(_attributes(attributes))}];"


def _picture(statements: Iterator[str]) -> str:
    if (program := shutil.which("dot")) is None:
        raise NoPicture(ADVICE)
    source = "\n".join(["digraph braze {", STYLE, *statements, "}"])
    try:
        done = subprocess.run(
            [program, "-Tsvg"], input=source.encode(), capture_output=True, timeout=LAYOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise NoPicture(f"Graphviz did not lay this graph out within {LAYOUT_SECONDS} seconds.") from None
    except OSError as error:
        raise NoPicture(f"Graphviz could not be started: {error}") from None
    picture = done.stdout.decode(errors="replace")
    if done.returncode or "<svg" not in picture:
        raise NoPicture(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()[:300]}")
    # Comments and titles repeat the names that nodes have in the source, which mean nothing to a reader.
    return re.sub(
        r"<!--.*?-->\n?|<title>.*?</title>\n?", "", picture[picture.index("<svg") :], flags=re.DOTALL
    )


def network_picture(network: nx.MultiDiGraph) -> str:
    """Draw a graph from `debug.graph`, to which the user may have added."""
    names = {node: f"n{position}" for position, node in enumerate(network)}

    def statements() -> Iterator[str]:
        yield 'bgcolor="white";'
        for node, facts in network.nodes(data=True):
            label = (
                f"{facts['op']}\n{facts['dtype']}{list(facts['shape'])}" if "shape" in facts else str(node)
            )
            look = {"penwidth": "2"} if facts.get("output") else {}
            look |= {} if network.in_degree(node) else {"fillcolor": "#f0f1f3", "color": "#8c959f"}
            yield _statement(names[node], {"label": label, **look})
        yield from (f"{names[source]} -> {names[user]};" for source, user in network.edges())

    return _picture(statements())


def plan_picture(plan: PlanTimings, prefix: str) -> str:
    """Draw each step as a cluster of the calls that it computes. Its id is `prefix` and its position."""
    return _picture(_plan_statements(plan, prefix))


def _plan_statements(plan: PlanTimings, prefix: str) -> Iterator[str]:
    attribution, detailed = plan.compilation.attribution, len(plan.kernels) <= DETAILED_STEPS
    inputs = {storage: position for position, storage in enumerate(attribution.plan.schedule.inputs)}

    def node(position: int, part: Calls) -> str:
        return f"k{position}p{attribution.work[position].parts.index(part)}"

    yield _statement("graph", {"id": f"{prefix}picture"})
    edges: dict[str, None] = {}
    for position, (work, kernel) in enumerate(zip(attribution.work, plan.kernels)):
        writers = [writer for reading in work.readings for writer in reading.writers]
        distant: dict[Calls, list[int]] = {part: [] for part in work.parts}
        for reading in work.readings:
            reader = node(position, reading.part)
            if detailed and reading.storage in inputs:
                label = f"{reading.storage.dtype.name}\n{plan.bound.shape(reading.storage)}"
                name = f"in{inputs[reading.storage]}at{position}"
                edges[_statement(name, {"label": label, **INPUT})] = edges[f"{name} -> {reader};"] = None
            for writer in reading.writers:
                source = node(writer, source_part(plan, writer, reading.storage))
                if detailed or position - writer <= LONGEST_EDGE:
                    edges[_statement(f"{source} -> {reader}", THROUGH_MEMORY)] = None
                else:
                    distant[reading.part].append(writer)
        time = f"\n{duration(kernel.typical.seconds)}" if kernel.runs else ""
        look = {"id": f"{prefix}{position}", "label": step_title(plan, position) + time, "labeljust": "l"}
        look |= {"style": "rounded,filled", "color": "#afb8c1", "fillcolor": "#f6f8fa"}
        yield f"subgraph cluster{position} {{ {'; '.join(_attributes(look))};"
        for number, part in enumerate(work.parts):
            sources = ", ".join(map(str, sorted(set(distant[part]))))
            lines = [
                call_names(plan.bound, part),
                part_lines(plan, part),
                sources and f"reads kernel {sources}",
            ]
            backward = any(place.backward for call in part if (place := plan.places[call]))
            look = {"id": f"{prefix}{position}-{number}", "label": "\n".join(filter(None, lines))}
            yield _statement(node(position, part), look | (BACKWARD if backward else {}))
        yield from (f"{node(position, a)} -> {node(position, b)} [style=dashed];" for a, b in work.links)
        yield "}"
        if position >= WIDEST_ROW and not any(x >= position - WIDEST_ROW for x in writers):
            above = node(position - WIDEST_ROW, attribution.work[position - WIDEST_ROW].parts[-1])
            edges[f"{above} -> {node(position, work.parts[0])} [style=invis];"] = None
    yield from edges
