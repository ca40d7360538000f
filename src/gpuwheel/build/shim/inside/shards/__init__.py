"""What a shard does where the build runs. Start reading at `driver.main`.

The first pass runs the project's own build, but the shim only notes each compile and leaves a
placeholder for its output (`first_pass`). Every shard thus learns the same list of compiles, and
divides it in the same way (`partition`). It then runs its own share for real (`replaying`).
"""
