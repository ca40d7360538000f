def test_nothing_is_raised():
    import halve

    assert halve.__doc__
