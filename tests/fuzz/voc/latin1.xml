<?xml version="1.0" encoding="ISO-8859-1"?><annotation><filename>a\b.jpg</filename><size><width>64</width><height>48</height></size>
<object><name>café</name><difficult>1</difficult><part><name>x</name></part>
<bndbox><xmin>1</xmin><ymin>2.5</ymin><xmax>30</xmax><ymax>4e1</ymax></bndbox></object></annotation>
