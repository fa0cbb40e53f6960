from gemmlab.cli import main

main(prog_name="gemmlab")
