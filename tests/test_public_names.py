"""Each public name has a full docstring, whose example runs."""

import doctest
import inspect
from contextlib import chdir

import pytest

import dmlsweep
from dmlsweep import errors, report

# Beyond `dmlsweep.__all__`: what the manual shows. RULES is a path, and has no docstring.
PUBLIC = {name: getattr(dmlsweep, name) for name in dmlsweep.__all__ if name != "RULES"}
PUBLIC |= {
    "Data.from_frame": dmlsweep.Data.from_frame,
    "Data.true_effect": dmlsweep.Data.true_effect,
    "Estimate.covers": dmlsweep.Estimate.covers,
    "Results.data": dmlsweep.Results.data,
    "Results.figure": dmlsweep.Results.figure,
    "Results.table": dmlsweep.Results.table,
    "errors.InfeasibleError": errors.InfeasibleError,
    "report.figure": report.figure,
    "report.table": report.table,
    "report.write_report": report.write_report,
    "report.write_summary": report.write_summary,
}


def run_example(name):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    """The example of `run` makes the study that the others load."""
    folder = tmp_path_factory.mktemp("demo")
    with chdir(folder):
        run_example("run")
    return folder


def test_the_examples_run(demo_folder):
    with chdir(demo_folder):
        for name in sorted(PUBLIC.keys() - {"run"}):
            run_example(name)


@pytest.mark.parametrize("name", [n for n, each in PUBLIC.items() if inspect.isfunction(each)])
def test_a_function_documents_each_parameter_and_what_it_returns(name):
    signature, text = inspect.signature(PUBLIC[name]), inspect.getdoc(PUBLIC[name])
    section = text.split("Parameters\n---")[1]
    documented = set()
    for line in section.splitlines():
        if not line.startswith(" "):
            documented.update(line.partition(" : ")[0].lstrip("*").split(", "))
    assert signature.parameters.keys() - {"self"} <= documented
    assert "Returns\n---" in text or signature.return_annotation is None
