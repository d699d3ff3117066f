"""Forms of expressions that stay finite and accurate where the expressions as written do not.

`grad` differentiates the stable form in place of what was written, and `opt/stabilize.py` computes it. `forms.py` says
which nodes have one. It draws on `cancellation.py` and `exponentials.py`, which see through the ops of `movers.py`.
`route.py` is what `grad` calls.
"""
