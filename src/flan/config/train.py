from flan.config.section import Section


class TrainConfig(Section):
    pass
