import pyarrow as pa

from streamfit.records.vocabulary import Vocabulary


def test_labels_keep_their_codes_as_the_store_grows():
    labels = [f"label {i}" * (1 + i % 3) for i in range(5000)]
    vocabulary = Vocabulary(10_000, "too many")
    assert vocabulary.codes(pa.array(labels * 2)).tolist() == [*range(5000)] * 2
    assert list(vocabulary) == labels
