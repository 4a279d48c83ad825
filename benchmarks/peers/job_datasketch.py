"""datasketch's MinHash and its LSH index, with 128 hashes and a threshold of 0.8."""

from datasketch import MinHash, MinHashLSH
from in_memory import print_kept, shingle_lists

encoded = (list(map(str.encode, shingles)) for shingles in shingle_lists())
print_kept(MinHash.generator(encoded, num_perm=128), MinHashLSH(threshold=0.8, num_perm=128))
