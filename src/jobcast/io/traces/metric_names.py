"""What the name of a task table's column tells about it."""

import re

from jobcast.io.parsing.tables import name_key

_WORDS = """
    cpu vcpu core gpu thread mem memory ram rss vmem vm heap swap cache disk io net network shuffle spill gc jvm load
    input output read written write fetch wait deserialize serialize remote local forced context switch switches page
    fault wall clock run time elapsed queue delay attempt retry retries locality level warmup progress size count num
    record row file item partition step peak max min mean avg ave average total used usage util utilization requested
    request req limit virtual system user sys byte kb mb gb kib mib gib sec second ms hour pct percent share rate per s
"""
_PAPER_NAMES = "mcu|maxcpu|scpu|cmu|amu|maxmu|upc|tpc|mio|maxio|mdk|cpi|mai|ev|fl|[am]cpu|[am]mem"
_METRIC = re.compile(rf"(?!users?$)(?:{'|'.join(_WORDS.split())}){{1,8}}|{_PAPER_NAMES}")
_TOTAL = re.compile(
    r"(?!.*(?:req(?!uests)|limit|alloc|expected|estimate|predict|previous|atstart))"
    r".*(?:peak|rss|vmem|(?<!pa)(?<!foc)used|usage|utili[sz]|util$|spill|written|writebytes|readbytes|bytesread|[rw]char"
    r"|output(?:bytes|size|records|rows|[kmg]i?b)|shuffle|(?:exit|return)(?:code|status)|pagefaults|contextswitch"
    r"|(?:cpu|gpu|gc|user|sys|system|wall|io|exec|execution|compute)(?:time|wait|clock|sec|hours|pct|percent|ms$)"
    r"|(?:max|mean|avg|ave|average|total)(?:cpu|gpu|mem|ram|disk|io)|(?:cpu|gpu|mem|memory)(?:max|mean|avg|total))"
)


def is_known_metric(name: str) -> bool:
    """Whether it is made only of the words in which computers' work is measured."""
    return _METRIC.fullmatch(name_key(name)) is not None


def is_total(name: str) -> bool:
    """Whether it tells what a task used, as CPU time and peak memory do, which is known only at the task's end."""
    return (
        _TOTAL.match(name_key(name)) is not None or re.fullmatch(r"(?i)(cpu|gc)[\W_]+s\W?|%(cpu|mem)", name) is not None
    )
