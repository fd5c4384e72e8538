"""Small files that go beside the main one: joined columns, the members of an index, and delistings."""
