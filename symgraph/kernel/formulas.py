def typical(n):
    return getattr(n, "value", n)


def larger(*n):
    return max(n)


def smaller(*n):
    return min(n)
