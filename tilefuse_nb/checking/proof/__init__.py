"""Proving that two programs are the same for all sizes and inputs, with integer sets and nothing run.

dataflow.py says where each element of each tensor comes from, as a term over the input elements that is piecewise in
the subscripts. equality.py walks two such terms together. Nothing here asks the transforms' prover.

The method is that of Verdoolaege, Janssens and Bruynooghe, "Equivalence checking of static affine programs using
widening to handle recurrences" (2009), with reductions flattened as each loop is closed.
"""
