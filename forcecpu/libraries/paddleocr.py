"""Version 2 takes `use_gpu`, and version 3 `device`. Left to fall back by itself, 3 forgets `enable_mkldnn=False`."""

from ..rules.vocabulary import Rule, flag, to_cpu

NAME = "PaddleOCR"
FRAMEWORK = "paddle"
TESTED = {"paddleocr": ["2.10.0", "3.7.0"]}

_VERSION_3 = """
    ChartParsing DocImgOrientationClassification DocPreprocessor DocUnderstanding DocVLM FormulaRecognition
    FormulaRecognitionPipeline LayoutDetection PaddleOCRVL PPChatOCRv4Doc PPDocTranslation PPStructureV3
    SealRecognition SealTextDetection TableCellsDetection TableClassification TableRecognitionPipelineV2
    TableStructureRecognition TextDetection TextImageUnwarping TextLineOrientationClassification TextRecognition
""".split()
_VERSION_2_PARTS = ("system:TextSystem", "det:TextDetector", "rec:TextRecognizer", "cls:TextClassifier")

RULES = [
    # Version 2 ignores a `device`, and version 3 refuses a `use_gpu`, so only the first is ever added.
    Rule("paddleocr:PaddleOCR", use_gpu=flag(), device=to_cpu),
    Rule("paddleocr:PPStructure", use_gpu=flag()),
    *(Rule(f"tools.infer.predict_{part}", {"args.use_gpu": flag()}) for part in _VERSION_2_PARTS),
    *(Rule(f"paddleocr:{name}", device=to_cpu) for name in _VERSION_3),
]
