"""The sizes past which input is refused. docs/limits.md lists them."""

KEYS = 10_000_000
LABELS = 2_000_000  # in one model, over all its keys
MODEL_FIELDS = 256  # read by one model
HMM_MEMORY = 2**22  # records that a hidden Markov model keeps
MARKOV_ORDER = 64
LISTED_CHANCES = 1_000_000  # past this, a table with a prior lists only the cells it has counted
DENSITY_FIELDS = 16  # read by one kde or knn model
STATE_BYTES = 4 * 2**30  # of one model, over all its keys
REJECTS_KEPT = 10_000  # for each shard; later ones are still counted
REJECT_CHARACTERS = 500  # of a rejected record's text
REPORT_KEYS = 50_000  # listed in a report; the page says so if there are more
SPEC_CHARACTERS = 100_000
LINE_BYTES = 4 * 2**20  # of one record in a text file
QUOTED_BYTES = 2**20  # of a CSV record that spans lines; past this its quote counts as stray
FILE_FIELDS = 20_000  # columns of a file, or distinct names in a sample of JSON records
JSON_DEPTH = 100
NETWORK_NODES = 512  # with the hidden ones
INFERENCE_TERMS = 1_000_000  # multiplied to sum out the missing values of one record of a network
QUERY_CHANCES = 100_000  # in the answer to one query of a network
BIF_CHARACTERS = 32_000_000
COMPONENTS = 256  # of a mixture, or states of a hidden Markov model
STARTS = 1_000  # of EM, in one read of a mixture
COMPONENT_FIELDS = 128  # of Gaussian components
COMPONENT_CHANCES = 200_000  # in a categorical component: the model's labels times its fields
WORKERS = 1024  # local processes
ROUNDS = 10_000  # of exact EM
