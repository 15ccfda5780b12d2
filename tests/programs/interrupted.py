"""Times its own interruptions, below DEPTH different functions: interrupted.py DEPTH SECONDS

For each line of its input it runs that long, and prints the nanoseconds that it ran and lost.
"""
import sys
import time

SHORTEST, LONGEST = 2_000, 200_000  # less is its own work, and more is another task's turn
BODY = "".join(f"    if not callee: return [callee, {line}, str(callee)]\n" for line in range(10))


def watch():
    """It strides through memory, so that the frames above it are not in the nearest caches."""
    clock, memory, place = time.perf_counter_ns, bytearray(1 << 23), 0
    for _ in sys.stdin:
        lost = away = 0
        began = last = clock()
        end = began + int(float(sys.argv[2]) * 1e9)
        while last < end:
            place = (place + 4160) & 0x7fffff
            memory[place] = 1
            now = clock()
            if now - last > LONGEST:
                away += now - last
            elif now - last > SHORTEST:
                lost += now - last
            last = now
        print(last - began - away, lost, flush=True)


function = watch
for level in range(int(sys.argv[1])):
    names = {"callee": function}
    exec(compile(f"def handle_level_{level}():\n{BODY}    callee()",
                 f"/usr/lib/python3/dist-packages/framework/layer_{level // 2}.py", "exec"), names)
    function = names[f"handle_level_{level}"]
function()
