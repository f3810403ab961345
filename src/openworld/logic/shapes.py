"""Defines the named query shapes, and the groups over which metrics are averaged."""

SHAPES = {
    "1p": "?y : r1(a1, ?y)",
    "2p": "?y : r1(a1, ?x) & r2(?x, ?y)",
    "3p": "?y : r1(a1, ?x1) & r2(?x1, ?x2) & r3(?x2, ?y)",
    "2i": "?y : r1(a1, ?y) & r2(a2, ?y)",
    "3i": "?y : r1(a1, ?y) & r2(a2, ?y) & r3(a3, ?y)",
    "pi": "?y : r1(a1, ?x) & r2(?x, ?y) & r3(a2, ?y)",
    "ip": "?y : r1(a1, ?x) & r2(a2, ?x) & r3(?x, ?y)",
    "2u": "?y : r1(a1, ?y) | r2(a2, ?y)",
    "up": "?y : (r1(a1, ?x) | r2(a2, ?x)) & r3(?x, ?y)",
    "2in": "?y : r1(a1, ?y) & !r2(a2, ?y)",
    "3in": "?y : r1(a1, ?y) & r2(a2, ?y) & !r3(a3, ?y)",
    "inp": "?y : r1(a1, ?x) & !r2(a2, ?x) & r3(?x, ?y)",
    "pin": "?y : r1(a1, ?x) & r2(?x, ?y) & !r3(a2, ?y)",
    "pni": "?y : !exists ?x (r1(a1, ?x) & r2(?x, ?y)) & r3(a2, ?y)",
    "pni-efo": "?y : r1(a1, ?x) & !r2(?x, ?y) & r3(a2, ?y)",
    "2il": "?y : r1(a1, ?y) & r2(?x, ?y)",
    "3il": "?y : r1(a1, ?y) & r2(a2, ?y) & r3(?x, ?y)",
    "2m": "?y : r1(a1, ?x) & r2(?x, ?y) & r3(?x, ?y)",
    "2nm": "?y : r1(a1, ?x) & r2(?x, ?y) & !r3(?x, ?y)",
    "3mp": "?y : r1(a1, ?x1) & r2(?x1, ?x2) & r4(?x1, ?x2) & r3(?x2, ?y)",
    "3pm": "?y : r1(a1, ?x1) & r2(?x1, ?x2) & r3(?x2, ?y) & r4(?x2, ?y)",
    "im": "?y : r1(a1, ?x) & r2(a2, ?x) & r3(?x, ?y) & r4(?x, ?y)",
    "3c": "?y : r1(a1, ?x1) & r2(?x1, ?y) & r3(a2, ?x2) & r4(?x2, ?y) & r5(?x1, ?x2)",
    "3cm": "?y : r1(a1, ?x1) & r2(?x1, ?y) & r3(a2, ?x2) & r4(?x2, ?y) & r5(?x1, ?x2) & r6(?x1, ?y)",
    "4p": "?y : r1(a1, ?x1) & r2(?x1, ?x2) & r3(?x2, ?x3) & r4(?x3, ?y)",
    "4i": "?y : r1(a1, ?y) & r2(a2, ?y) & r3(a3, ?y) & r4(a4, ?y)",
}

SHAPE_GROUPS = {
    "avg_p": ("1p", "2p", "3p", "2i", "3i", "pi", "ip", "2u", "up"),
    "avg_n": ("2in", "3in", "inp", "pin", "pni"),
    "avg_efo": ("pni-efo", "2il", "3il", "2m", "2nm", "3mp", "3pm", "im", "3c", "3cm"),
}

BETAE_TRAINING_SHAPES = ("1p", "2p", "3p", "2i", "3i", *SHAPE_GROUPS["avg_n"])
BALANCED_SHAPES = (*SHAPE_GROUPS["avg_p"], *SHAPE_GROUPS["avg_n"], "4p", "4i")
UNION_SHAPES = ("2u", "up")
