"""What depends on the MPI library and its launcher. `make test-open-mpi` runs these too, with no PyTorch."""

import json
import re
from pathlib import Path

import pytest

from braze.runtime import cores
from tests.distributed.jobs import OPEN_MPI, launch, succeeding

HERE = Path(__file__).parent


@pytest.mark.parametrize(("ranks", "backend"), [(2, "llvm"), (4, "reference")])
def test_every_call(ranks, backend, tmp_path):
    result = succeeding(ranks, HERE / "calls.py", tmp_path, BRAZE_BACKEND=backend)
    assert len(list(tmp_path.glob("passed*"))) == ranks
    assert result.stderr == ""


@pytest.mark.parametrize(("ranks", "size"), [(3, "cut"), pytest.param(2, "huge", marks=pytest.mark.long)])
def test_transfers_of_any_size(ranks, size):
    assert succeeding(ranks, HERE / "sizes.py", size).stdout == "passed" * ranks


def test_narrow_integers_wrap(script):
    source = """
        dist.init_process_group()
        rank = dist.get_rank()
        torch.manual_seed(0)
        for dtype in torch.int8, torch.uint8, torch.int16:
            limits = torch.iinfo(dtype)
            # Long enough for vector instructions.
            a, b = torch.randint(limits.min, limits.max, (2, 600), dtype=dtype)
            results = {"SUM": a + b, "PRODUCT": a * b, "MAX": a.maximum(b), "MIN": a.minimum(b)}
            for op, expected in results.items():
                op, own = dist.ReduceOp[op], (a, b)[rank]
                dist.all_reduce(everywhere := own.clone(), op)
                dist.reduce(at_root := own.clone(), 1, op)
                dist.reduce_scatter_tensor(share := own[:300].clone(), own, op)
                assert everywhere.equal(expected) and share.equal(expected.chunk(2)[rank]), (dtype, op)
                assert at_root.equal(expected if rank else own), (dtype, op)
    """
    succeeding(2, script(source))


@pytest.mark.parametrize(("ranks", "given"), [(1, {}), (2, {}), (2, {"MASTER_PORT": "1234"})])
def test_ranks_get_torchruns_variables(script, tmp_path, ranks, given):
    source = """
        import json
        assert dist.is_torchelastic_launched()
        with open(sys.argv[1] + os.environ["RANK"], "w") as file:
            json.dump({name: os.environ.get(name) for name in sys.argv[2:]}, file)
    """
    shared = {
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(ranks)),
        **dict.fromkeys(("GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), "0"),
        **{"GROUP_WORLD_SIZE": "1", "ROLE_NAME": "default", "MASTER_ADDR": "localhost"},
    }
    own, chosen = ("RANK", "LOCAL_RANK", "ROLE_RANK"), ("MASTER_PORT", "TORCHELASTIC_RUN_ID")
    succeeding(ranks, script(source), tmp_path / "seen", *shared, *own, *chosen, **given)
    seen = [json.loads((tmp_path / f"seen{rank}").read_text()) for rank in range(ranks)]
    assert int(seen[0]["MASTER_PORT"]) > 0 and seen[0]["TORCHELASTIC_RUN_ID"]
    shared |= {name: seen[0][name] for name in chosen} | given
    assert seen == [shared | dict.fromkeys(own, str(rank)) for rank in range(ranks)]


@pytest.mark.skipif(not OPEN_MPI or cores.allowance().share() < 2, reason="needs Open MPI and two cores")
@pytest.mark.parametrize(
    ("ranks", "binding", "threads", "warnings"),
    [(1, "core", "", 1), (2, "core", "2", 1), (1, "core", "1", 0), (1, "none", "", 0)],
)
def test_binding_that_costs_cores_is_reported_once(script, ranks, binding, threads, warnings):
    result = succeeding(ranks, script(""), binding=binding, OMP_NUM_THREADS=threads)
    assert result.stderr.count("pass --bind-to none") == warnings


FAILURES = {
    "error": ("raise KeyError('lost')", r"\[rank1\]: KeyError: 'lost'(.|\n)*rank 1 raised KeyError"),
    "exit": ("sys.exit(3)", "rank 1 exited with status 3"),
    "vanished": ("os._exit(0)", "rank 1 exited without leaving"),
    # The rank leaves a child behind, as one with a data loader would.
    "killed": ("os.fork() and os.kill(os.getpid(), signal.SIGKILL)", "rank 1 was killed by signal 9"),
    "supervisor killed": ("os.kill(os.getppid(), signal.SIGKILL); time.sleep(1e4)", "rank 1 was killed"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failing_rank_ends_the_job_and_is_named(script, failure):
    action, message = FAILURES[failure]
    source = f"""
        dist.init_process_group()
        if dist.get_rank() == 1:
            {action}
        time.sleep(1e4)
    """
    result = launch(2, script(source))
    assert result.returncode != 0
    assert re.search(message, result.stderr), result.stderr
    assert result.stderr.count("; ending the job") == 1, result.stderr


def test_an_error_ends_a_job_that_does_not_use_the_runner(script):
    path = script("")
    path.write_text(
        "import time, braze.distributed as dist\ndist.init_process_group()\n"
        "time.sleep(1e4 * (1 / (1 - dist.get_rank())))"
    )
    result = launch(2, path, runner=())
    assert result.returncode != 0
    assert "rank 1 raised ZeroDivisionError" in result.stderr


def test_a_rank_that_finishes_early_is_named(script):
    source = """
        dist.init_process_group()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        if dist.get_rank() == 0:
            try:
                dist.recv(torch.ones(1), 1)
            except RuntimeError as error:
                print(error)
            model(torch.ones(2)).sum().backward()
            torch.optim.SGD(model.parameters(), lr=1).step()
    """
    result = launch(2, script(source))
    assert result.returncode != 0
    assert "recv: rank 1 has left the group" in result.stdout
    assert re.search("rank 0 called all_reduce .* but rank 1 has left the group", result.stderr), (
        result.stderr
    )


def test_a_traceback_outlives_a_launcher_that_is_slow_to_read(script):
    source = """
        import subprocess
        dist.init_process_group()
        if dist.get_rank() == 1:
            # The supervisor's parent carries both the rank's output and its request to abort.
            with open(f"/proc/{os.getppid()}/stat") as file:
                launcher = int(file.read().rpartition(")")[2].split()[1])
            # In a session of its own, which the end of the rank does not reach.
            waking = f"import os, time; time.sleep(2); os.kill({launcher}, {signal.SIGCONT:d})"
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            subprocess.Popen([sys.executable, "-c", waking], start_new_session=True, **quiet)
            os.kill(launcher, signal.SIGSTOP)
            raise KeyError("x" * 30_000 + "lost")
        time.sleep(1e4)
    """
    result = launch(2, script(source))
    assert result.returncode != 0
    assert re.search(r"xlost'\n.*rank 1 raised KeyError", result.stderr), result.stderr[-300:]


def test_a_traceback_outlives_the_errors_that_it_causes_in_other_ranks(script):
    source = """
        dist.init_process_group()
        try:
            if dist.get_rank() == 1:
                raise KeyError("lost")
            dist.barrier()
        finally:
            dist.destroy_process_group()
            time.sleep(2 * int(os.environ["RANK"]))
    """
    result = launch(2, script(source))
    assert result.returncode != 0
    assert "[rank1]: KeyError: 'lost'" in result.stderr


def test_ranks_start_again_after_a_handled_error(script):
    source = """
        dist.init_process_group()
        try:
            if dist.get_rank() == 1:
                raise KeyError("handled")
            dist.barrier()
        except (KeyError, dist.DistError):
            dist.destroy_process_group()
        dist.init_process_group()
        dist.all_reduce(total := torch.tensor(1))
        print(total.item(), end="")
    """
    assert succeeding(2, script(source)).stdout == "22"
