"""The files that go beside the main one: joined columns, an index's members, delistings, sectors and holdings."""
