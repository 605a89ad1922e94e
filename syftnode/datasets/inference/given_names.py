"""Common given names, by which a column of a few people's names is told from one of a few levels.

The list is a model's recollection of frequent names in several languages. It has none that is also a usual word, month,
place or medical term, such as May, Mark or Victoria.
"""

_NAMES = """
aaron adam ada ahmad ahmed aisha alan albert alejandro alex alexander alexandra ali alice amanda amir amy ana andrea
andreas andrew angela anil ann anna anne anthony antonio arjun ashley barbara ben benjamin betty bob brenda brian
carlos carmen carol caroline catherine charles chloe chris christina christine christopher claire claudia daniel
david deborah dennis diana diego dmitri donald donna dorothy edward elena elizabeth ella emily emma eric erik eva
fatima fernando francesco francisco frank gary george giovanni giuseppe hannah hans harry hassan helen henry hiroshi
ibrahim ingrid irina isabel isabella ivan jack jacob james jan jane janet jason javier jean jeffrey jennifer jessica
joan joe johannes john jonathan jorge jose josé joseph joshua juan judith julia julie karen karl kate katherine
kathleen kenneth kevin kimberly klaus kofi kwame larry lars laura leila linda lisa luca lucia lucy luis manuel marco
margaret maria marie mario marta martha martin mary matthew mehmet melissa michael michelle miguel mohamed mohammed
monika muhammad nancy natalia nicholas nicole noah olga oliver olivia omar pablo patricia patrick paul paula pedro
peter petra pierre piotr priya rachel rahul raj rebecca richard robert ronald ruth ryan sabine samuel sandra sara
sarah scott sergei sharon simon sofia sophia sophie stefan stephanie stephen steven susan teresa thomas timothy tom
ursula wei william wolfgang yuki yusuf
"""
GIVEN_NAMES = frozenset(_NAMES.split())
