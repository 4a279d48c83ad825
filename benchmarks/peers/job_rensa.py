"""Full MinHash, not the library's sampling mode. Eight bands are its nearest to a threshold of 0.8."""

from in_memory import print_kept, shingle_lists
from rensa import RMinHash, RMinHashLSH


def sign(shingles: list[str]) -> RMinHash:
    signature = RMinHash(128, 1)
    signature.update(shingles)
    return signature


print_kept(map(sign, shingle_lists()), RMinHashLSH(0.8, 128, 8))
