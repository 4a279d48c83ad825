"""After publishing: listing the stored signatures, for the runs that take this output as a reference."""

from collections.abc import Sequence

from ..infra import storage
from ..infra.output.folder import Output, place_of
from ..infra.shards import SpanResult
from ..infra.storage.arrays import Rows
from ..tasks.scan import signature_list
from ..tasks.scan.corpus import Corpus
from ..tasks.write.parts import NUMBERS, Written, stored_name


def list_signatures(output: Output, corpus: Corpus, written: Sequence[SpanResult[Written]]) -> None:
    fields = {str(source.kept_fields) for source in corpus.inputs if source.kept_fields}
    columns = corpus.reusable_columns()
    # The signatures are those of the texts before any corpus step edited them.
    if len(fields) != 1 or not columns or any(decisions.has_edits for decisions in corpus.decisions):
        storage.remove(output.signature_list)
        return
    data_files, folder = {}, None
    for result in written:
        if result.folder == folder:  # A shard's files count from the first of its spans.
            continue
        folder, first = result.folder, corpus.records_of([result.span]).start
        for file in result.files.values():
            if (path := file.published) and path.startswith("data/"):
                name = stored_name(NUMBERS, place_of(path).split)
                if name in result.files:  # An earlier release wrote none.
                    data_files[storage.name_of(path)] = Rows(result.uri(name), 0, file.records), first
    signature_list.write_list(output, fields.pop(), columns, data_files)
