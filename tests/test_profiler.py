"""The profiler: its schedule against PyTorch's, and what it puts in its table and its trace."""

import gzip
import itertools
import json

import pytest
import torch

import braze
from braze import profiler
from braze.runtime import completion, realize, settings

pytestmark = pytest.mark.skipif(
    settings.backend == "reference", reason="the reference backend has no kernels"
)


@pytest.fixture
def x():
    realize.forget_plans()
    return braze.rand(16, 16).realize()


def counts(profile):
    return {event.key: event.count for event in profile.key_averages() if not event.key.startswith("[")}


def test_schedule_is_pytorchs():
    for values in itertools.product((0, 2), (1, 2), (1, 3), (0, 2), (0, 3), (0, 1)):
        options = dict(zip(("wait", "warmup", "active", "repeat", "skip_first", "skip_first_wait"), values))
        own, theirs = profiler.schedule(**options), torch.profiler.schedule(**options)
        assert [own(step).name for step in range(25)] == [theirs(step).name for step in range(25)], options


@pytest.mark.usefixtures("fused")
def test_pending_work_is_counted_where_it_was_recorded(x):
    earlier = x.cumsum(0)
    options = {"record_shapes": True, "with_flops": True, "with_stack": True, "profile_memory": True}
    with profiler.profile(activities=[profiler.ProfilerActivity.CPU], **options) as profile:
        with profiler.record_function("products"):
            products = [(x @ x).relu(), earlier @ x[:, :8]]
        unread = products[0].sum()
    assert counts(profile) == {"products": 1, "matmul + relu": 1, "matmul": 1, "sum": 1}
    assert braze.debug.explain(unread) == "Nothing is pending."

    events = {event.key: event for event in profile.key_averages(True, group_by_stack_n=5)}
    assert events["matmul"].input_shapes == [[16, 16], [16, 16]] and events["matmul"].cpu_memory_usage == 512
    assert events["products"].flops == 2 * 16 * 16 * (16 + 8) and events["products"].self_cpu_time_total == 0
    assert events["products"].cpu_time_total > events["matmul"].self_cpu_time_total > 0
    assert [line.rpartition(":")[0] for line in events["sum"].stack] == [__file__]

    header, rule, *rows, total = (
        profile.key_averages().table(sort_by="cpu_time_total", row_limit=2).splitlines()
    )
    assert header.split("  ")[0] == "Name" and "# of Calls" in header and "Input Shapes" not in header
    assert len(rows) == 2 and any(row.startswith("products") for row in rows)
    assert total.startswith("Self CPU time total")
    assert "Input Shapes" in profile.key_averages(group_by_input_shape=True).table()


@pytest.mark.usefixtures("fused")
def test_chrome_trace_separates_recording_compiling_and_running(x, tmp_path):
    with profiler.profile() as profile:
        for _ in range(3):
            x.exp().sum().item()
    profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    rows = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    spans = sorted((event for event in events if event["ph"] == "X"), key=lambda event: event["ts"])
    assert all(rows[span["tid"]] == span["cat"] for span in spans)
    phases = [name for name, _ in itertools.groupby(x["cat"] for x in spans if x["cat"] != "tracing")]
    assert phases == ["recording", "compiling", *["running", "recording"] * 3]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in itertools.pairwise(spans))
    assert [span["name"] for span in spans].count("exp + sum") == 3
    assert any("item() reads the values" in span["args"].get("note", "") for span in spans)


def test_a_plan_built_before_the_profile_is_not_compiled_in_it(x):
    x.exp().sum().item()
    with profiler.profile() as profile:
        x.exp().sum().item()
    assert "[compiling]" not in [event.name for event in profile.events()]


def test_a_schedule_keeps_only_the_active_steps(x, tmp_path):
    seen, write = [], profiler.tensorboard_trace_handler(str(tmp_path / "traces"), use_gzip=True)

    def ready(profile):
        seen.append((profile.step_num, counts(profile)))
        write(profile)

    with profiler.profile(
        schedule=profiler.schedule(wait=1, warmup=1, active=2), on_trace_ready=ready
    ) as own:
        for step in range(9):
            for _ in range(step):
                x.sum().item()
            own.step()
    assert seen == [(4, {"ProfilerStep*": 2, "sum": 2 + 3}), (8, {"ProfilerStep*": 2, "sum": 6 + 7})]
    traces = [json.loads(gzip.decompress(path.read_bytes())) for path in (tmp_path / "traces").iterdir()]
    assert len(traces) == 2 and all(trace["traceEvents"] for trace in traces)
    assert realize.run_job is completion.run


def test_a_label_costs_no_fusion_without_a_profiler(x):
    @profiler.record_function("doubling")
    def double(x):
        return x * 2

    assert braze.debug.explain(double(x).exp()) == "kernel 0, map: mul + exp"


@pytest.mark.usefixtures("fused")
def test_misuse_is_named(x):
    with pytest.raises(NotImplementedError, match="with_modules"):
        profiler.profile(with_modules=True)
    with pytest.raises(IndexError), profiler.profile() as profile:
        with pytest.raises(RuntimeError, match="no results until"):
            profile.key_averages()
        with pytest.raises(RuntimeError, match="already running"):
            profile.start()
        unread = x[braze.arange(20)]
    assert realize.run_job is completion.run and unread.shape == (20, 16)
    with profiler.profile() as profile:
        pass
    with pytest.raises(AttributeError, match="cannot sort by 'speed'"):
        profile.key_averages().table(sort_by="speed")
