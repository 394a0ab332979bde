"""Has the C library keep freed arrays for the next op, where it would hand them back to the system.

Memory fresh from the system costs a page fault for every 4 KiB, which takes several times as long as the arithmetic.
glibc treats blocks up to the largest that it has seen freed, at most 32 MiB, as worth keeping, and keeps twice that
much in all. So freeing one such block is enough. It is never touched, so it costs no memory, on any platform.
"""

import numpy as np

np.empty(31 << 20, np.uint8)
