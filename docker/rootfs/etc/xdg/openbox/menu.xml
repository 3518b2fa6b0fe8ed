<?xml version="1.0" encoding="UTF-8"?>
<openbox_menu xmlns="http://openbox.org/3.4/menu">
  <menu id="root-menu" label="Applications">
    <item label="Browser"><action name="Execute"><command>chromium-launcher</command></action></item>
    <item label="Terminal"><action name="Execute"><command>desktop-open entry lxterminal</command></action></item>
    <item label="VS Code"><action name="Execute"><command>code</command></action></item>
    <item label="LibreOffice"><action name="Execute"><command>desktop-open entry libreoffice</command></action></item>
  </menu>
</openbox_menu>
