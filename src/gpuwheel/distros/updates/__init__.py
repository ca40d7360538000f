"""Write a recipe over an earlier one, and lose none of the packager's work.

- `writing` changes the destination, all or nothing. Start there.
- `updating` plans what becomes of each file, from what `destination` finds there.
"""
