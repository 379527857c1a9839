"""What the scenarios in tests/ share: brokers, clients and tools, each a process of its own."""
