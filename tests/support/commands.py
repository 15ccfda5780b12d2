"""Commands that a test needs to succeed."""
import subprocess


def run(*command, **options):
    """Runs a set-up command and returns its output. A failure shows all that it printed."""
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace",
                          **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-8000:]}{done.stderr[-8000:]}"
    return done.stdout
