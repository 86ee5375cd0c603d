"""Bayesian networks of known structure. docs/models/networks.md describes the method.

`graph` checks a structure, and `net` holds it as arrays. `rows` lays out the statistics, and
`counts` adds to them and reads chances from them. `elimination` and `circuit` are exact inference,
which `scoring` and `em` use. `family` ties these to the family protocol,
and `model` is the estimator.
"""
