"""What a script under the runner finds when it asks for modules, starts processes or waits for work."""

import pytest

import braze
from tests.test_programs import run, script

METHODS = ["fork", "spawn", "forkserver"]


def printed(folder, source):
    result = run(folder, script(folder, source))
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_only_modules_that_braze_has_are_found(tmp_path):
    source = """
        from importlib.util import find_spec
        for name in "torch", "torch.nn.functional", "torch.utils.data", "torch.backends.cudnn", "torch.onnx":
            assert find_spec(name) is not None, name
        for name in "no_such_module", "nn.absent", "distributed.absent", "onnx.absent", "add":
            assert find_spec(f"torch.{name}") is None, name
        import torch.hub
        print(torch.hub.__name__)
    """
    assert printed(tmp_path, source) == "braze.hub\n"


@pytest.mark.parametrize("method", [None, *METHODS])
def test_loader_workers_are_seeded_and_see_shared_memory(method, tmp_path):
    source = f"""
        import torch
        class Rows(torch.utils.data.Dataset):
            def __init__(self):
                self.rows, self.epoch = torch.arange(2) * 2, torch.zeros(1).share_memory_()
            def __len__(self):
                return 2
            def __getitem__(self, index):
                generator = torch.Generator().manual_seed(torch.utils.data.get_worker_info().seed)
                seeded = torch.initial_seed() == generator.initial_seed()
                return torch.__name__, seeded, (self.rows[index] + self.epoch).item()
        if __name__ == "__main__":
            data = Rows()
            options = dict(num_workers=2, persistent_workers=True, multiprocessing_context={method!r})
            loader = torch.utils.data.DataLoader(data, None, **options)
            for epoch in 0, 10:
                data.epoch.fill_(epoch)
                print(*loader)
    """
    rows = [f"['braze', True, {epoch}.0] ['braze', True, {epoch + 2}.0]" for epoch in (0, 10)]
    assert printed(tmp_path, source).splitlines() == rows


@pytest.mark.parametrize("preload", [["torch.nn"], ["__main__", "library"]])
def test_a_fork_server_preloads_braze(preload, tmp_path):
    script(tmp_path, "import torch", "library.py")
    source = f"""
        import concurrent.futures, multiprocessing, library
        def work():
            return library.torch.__name__
        if __name__ == "__main__":
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload({preload})
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                print(pool.submit(work).result())
    """
    assert printed(tmp_path, source) == "braze\n"


@pytest.mark.parametrize(("outer", "inner"), [("spawn", "forkserver"), ("forkserver", "spawn")])
def test_children_of_children_keep_the_mapping(outer, inner, tmp_path):
    source = f"""
        import multiprocessing, torch
        def descend(*methods):
            if methods:
                child = multiprocessing.get_context(methods[0]).Process(target=descend, args=methods[1:])
                child.start()
                child.join()
            else:
                print(torch.__name__)
        if __name__ == "__main__":
            descend({outer!r}, {inner!r})
    """
    assert printed(tmp_path, source) == "braze\n"


def test_children_of_a_fork_server_that_imports_no_torch_draw_apart(tmp_path):
    source = """
        import multiprocessing
        def seed(_):
            import torch
            return torch.initial_seed()
        if __name__ == "__main__":
            with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
                print(len(set(pool.map(seed, range(2), 1))))
    """
    assert printed(tmp_path, source) == "2\n"


@pytest.mark.parametrize("arguments", [(), ("cpu",)])
def test_synchronize_finishes_pending_work(arguments):
    a = braze.rand(8, 8)
    y = (a @ a).tanh()
    assert y._cell.node.buffer is None
    braze.cpu.synchronize(*arguments)
    assert y._cell.node.buffer is not None
