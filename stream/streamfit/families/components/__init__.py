"""The components of a mixture, which are also the emissions of a hidden Markov model.

protocol    `Components`, the contract; read this first
choice      the `Components` for a `family=` option
gaussian    full or diagonal Gaussians; their inner loops are in `normal` and `chunks`
labels      categoricals, one for each field
generic     any family of fixed width, such as the Poisson or a user's own
starts      the spread of the fields, and parameters from which to start EM
rare_fields a quicker M-step for Gaussian fields that few records have
own_codes   a row's own numbering of its labels
steps       the E-step, momentum, `log_densities` for Python, and the order of components
"""
