from pmle.cli import run

run()
