import ast
import collections

from tests.support.jobs import ROOT


def test_no_two_classes_of_the_source_share_a_name():
    places = collections.defaultdict(list)
    for path in [*ROOT.glob("operator/**/*.py"), *ROOT.glob("image/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert {"Spec", "Supervisor"} <= places.keys()
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
