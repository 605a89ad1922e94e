from syftnode.crypto.secure_sum import SumTerms
from syftnode.jobs.kind import Output, Reading
from syftnode.privacy.secure_sum import SecureSumSite
from syftnode.serde.blob_reader import read_value
from tests.jobs.column_sums.kind import SumsReview


def review(context):
    dataset, _, keys = read_value(context.program)
    about = context.about(dataset)
    rows, width = about["tensors"]["data"]["shape"]
    return SumsReview(
        datasets={dataset: Reading(about["version"], rows, rows, list(about["columns"]), False)},
        outputs=[Output("the sums", "numbers", (width,))],
        bytes=8 * width,
        warnings=[],
        operators={},
        program=[],
        abridged=False,
        sites=list(keys),
    )


def serve(context):
    dataset, site, keys = read_value(context.program)
    sums = context.rows()[dataset]["data"].double().sum(0).numpy()
    terms = SumTerms("sums", 0, tuple(keys), len(keys), len(sums))
    summing = SecureSumSite(terms, site, context.keys, keys, [sums])
    return lambda step, given: summing.advertise() if step == "sum" else summing.answer(step, given)
