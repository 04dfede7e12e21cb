from flan.config.section import Section


class EvalConfig(Section):
    pass
