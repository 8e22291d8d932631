"""The check's results, as the page lists them."""

from gdldsl.compiler import model_of
from gdldsl.explain.built import Built
from gdldsl.explain.page import Verdict
from gdldsl.verify import check_model


def verdicts_of(built: Built) -> list[Verdict]:
    build = built.compiled.model_class()
    report = check_model(built.blueprint, build, weights=built.weights, resize=model_of)
    return [
        Verdict(f.property, "holds" if f.holds else "fails", f.title(), f.describe())
        for f in report.findings
    ]
