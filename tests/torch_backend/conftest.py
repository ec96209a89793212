from importlib.util import find_spec

if find_spec("torch"):
    from torch_kit import graphs, place, randn  # noqa: F401
else:
    collect_ignore_glob = ["test_*.py"]
