"""What the C library calls each deadly signal, in every language that glibc 2.36 has. Shells print these words."""

# fmt: off
SIGNAL_WORDS = {
    "SIGKILL": (
        "Buĉita|Bị buộc kết thúc|Drept|Dræbt|Dödad|Getötet|Geëlimineerd|Killed|Kilőve|Matado|"
        "Matat|Morto|Nutraukta (killed)|Pobit|Processus arrêté|Süreç durduruldu|Tapettu|Terbunuh|"
        "Terminado (killed)|Ubijen|Ucciso|Unicestwiony|Zabit (SIGKILL)|Zabitý|Σκοτώθηκε|"
        "Безусловно прекъснат|Вбито|Забіты|Убито|Убијен|已杀死|強制終了|強制結束|죽었음"
    ),
    "SIGTERM": (
        "Avslutad|Beendet|Befejeződött|Beëindigd|Complété|Päätetty|Sonlandırıldı|Terakhiri|"
        "Terminado|Terminat|Terminated|Terminato|Termineret|Terminert|Ukončen (SIGTERM)|Ukončené|"
        "Užbaigta (terminated)|Zaključen|Zakończony|Završeno|Ĉesigita|Đã kết thúc|Τερματίστηκε|"
        "Завершаны|Завершено|Окончано|Прекратен|Припинено|已终止|終止|종료됨"
    ),
    "SIGABRT": (
        "Abandon|Abgebrochen|Abortado|Aborted|Abortita|Afbrudt (SIGABRT)|Afgebroken|Annullato|"
        "Avbruten (SIGABRT)|Avbrutt (SIGABRT)|Avortat|Bị hủy bỏ|Dibatalkan|Félbeszakítva|"
        "Keskeytetty|Neúspěšně ukončen (SIGABRT)|Nutraukta (aborted)|Prekid|Prekinjen|Przerwane|"
        "Zrušené|İptal edildi|Ακυρώθηκε|Аварийный останов|Перервано|Прекинуто|Прекъснат|中止|已放弃|"
        "중지됨"
    ),
    "SIGSEGV": (
        "Adres-eraro|Chyba segmentácie|Erreur de segmentation|Errore di segmentazione|"
        "Falha de segmentação|Fallo de segmento|Falta de segmentação|Kerusakan segmentasi|"
        "Lỗi phân đoạn|Minnesegmentsfeil|Muistialueen ylitys|Napaka segmentacije|"
        "Naruszenie ochrony pamięci|Neoprávněný přístup do paměti (SIGSEGV)|Parçalama arızası|"
        "Segmentacijska greška|Segmentatiefout|Segmentation fault|Segmentavimo klaida|"
        "Segmenteringsfel|Segmentfejl|Speicherzugriffsfehler|Szegmentálási hiba|"
        "Violació de segment|Violación de segmento|Σφάλμα κατάτμησης (segmentation fault)|"
        "Збой сэгмэнтацыі|Нарушение на разделянето(segfault)|Неуспех сегментације|"
        "Ошибка сегментирования|Помилка адресування|段错误|程式記憶體區段錯誤|세그멘테이션 오류"
    ),
    "SIGILL": (
        "Błędna instrukcja|Chỉ lệnh không hợp lệ|Illegal instruction|Instrucción ilegal|"
        "Instrucción non permitida|Instruction non permise|Instruksi tidak legal|Instrução ilegal|"
        "Istruzione non consentita|La instrucció no és permesa|Miskomando|"
        "Nedovolená instrukce (SIGILL)|Nedovoljen ukaz|Nepropisna instrukcija|"
        "Neprípustná inštrukcia|Netaisyklinga instrukcija|Ongeldige instructie|"
        "Otillåten instruktion|Ulovlig instruksjon (SIGILL)|Ulovlig instruktion (SIGILL)|"
        "Ungültiger Maschinenbefehl|Virheellinen käsky|Yönerge kuraldışı|Érvénytelen utasítás|"
        "Ακατάλληλη εντολή|Недапушчальнае прадпісаньне|Недопустимая инструкция|"
        "Незаконна инструкция|Неисправна инструкција|Помилкова інструкція|無效指令|非法指令|명령어가 잘못됨"
    ),
    "SIGBUS": (
        "Bus error|Bus-Zugriffsfehler|Bus-eraro|Busfejl|Busfout|Bussfeil|Bussfel|Busz hiba|"
        "Błąd szyny|Chyba na sběrnici (neplatná adresa) (SIGBUS)|Chyba na zbernici|Erreur du bus|"
        "Erro de bus|Erro no barramento|Erro no bus de datos|Error de bus|Error del bus|"
        "Errore di bus|Lỗi bus|Magistralės klaida|Napaka vodila|Sabirnička greška|"
        "Veri yolu hatası|Väylävirhe|Σφάλμα στον δίαυλο(bus)|Грешка на адресната шина|"
        "Грешка сабирнице|Ошибка шины|Памылка шыны|Помилка каналу обміну даними|バスエラー|匯流排錯誤|总线错误|"
        "버스 오류"
    ),
    "SIGFPE": (
        "Błąd w obliczeniach zmiennoprzecinkowych|Drijvendekomma-berekeningsfout|"
        "Eccezione in virgola mobile|Eksepsi titik pecahan|Excepció de coma flotant|"
        "Excepción de coma flotante|Excepción de coma frotante|Exception en point flottant|"
        "Excepção de vírgula flutuante|Exceção de ponto flutuante|Floating point exception|"
        "Flyttalsfel|Gerçel sayı istisnası|Gleitkomma-Ausnahme|Glitkomkalkul-eraro|"
        "Iznimka (broja) pomičnog zareza|Lebegőpontos kivétel|Liukulukupoikkeus|"
        "Ngoại lệ dấu chấm động|Prekoračitev plavajoče vejice|Slankaus kablelio klaida|"
        "Undtagelsestilfælde ved flydende taloperation|Unntakstilfelle ved flyttallsoperasjon|"
        "Výjimka v pohyblivé řádové čárce (SIGFPE)|Výnimka pohyblivej rádovej čiarky|"
        "Εξαίρεση κινητής υποδιαστολής|Выключэньне плыўной коскі|Изключение при плаваща запетая|"
        "Изузетак покретног зареза|Исключение в операции с плавающей точкой|"
        "Помилка обчислень з рухомою комою|浮動小数点例外|浮点数例外|浮點數例外|부동 소수점 예외"
    ),
}
# fmt: on
