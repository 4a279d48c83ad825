"""Moving fixed-width rows between tasks in sorted files, by reads that are long and few.

A row's first field is its key. A task writes its rows as sorted **pieces**. Pieces whose keys do not overlap
form a **run**, and a reader of a range of keys needs one read from each run. Where there are so many runs
that those reads would be short, `merging` first joins them into fewer.
"""
