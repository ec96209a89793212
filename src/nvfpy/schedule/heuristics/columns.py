from nvfpy.schedule.schedule import Schedule


def columns(s: Schedule) -> bool:
    return False
